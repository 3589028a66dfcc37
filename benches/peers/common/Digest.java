import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.Collectors;

/** Stands for a whole result, however it is split or ordered. It must agree with benches/speed/digest.rs. */
public final class Digest {
    private static final LongAdder COUNT = new LongAdder(), CHECKSUM = new LongAdder();
    private static final Map<String, Double> ESTIMATES = new ConcurrentHashMap<>();

    /** Adds to a row's figures, of which the first is a count. A key that is text stands as its hashCode. */
    public static void add(long key, long window, long... figures) {
        long weight = mix(key) + window, sum = 0;
        for (long figure : figures) {
            weight = mix(weight);
            sum += (weight | 1) * figure;
        }
        CHECKSUM.add(sum);
        COUNT.add(figures[0]);
    }

    public static void estimate(String key, long window, double estimate) {
        ESTIMATES.put(key + '/' + window, estimate);
    }

    static long count() {
        return COUNT.sum();
    }

    static void reset() {
        COUNT.reset();
        CHECKSUM.reset();
        ESTIMATES.clear();
    }

    static String json() {
        String estimates = ESTIMATES.entrySet().stream()
            .map(row -> '"' + row.getKey() + "\":" + row.getValue()).collect(Collectors.joining(","));
        return "{\"count\":%s,\"checksum\":%s,\"estimates\":{%s}}".formatted(count(), Long.toUnsignedString(CHECKSUM.sum()), estimates);
    }

    private static long mix(long bits) {
        long product = (bits + 1) * 0x9E3779B97F4A7C15L;
        return product ^ product >>> 32;
    }
}
