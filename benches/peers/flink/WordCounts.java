import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.flink.api.common.typeinfo.Types;

/** The count of each word. A line is split as bytes, within the combiner, so a word is never a record. */
@SuppressWarnings("serial")
final class WordCounts extends Figures<byte[], String> {
    private WordCounts() {
        super(Types.STRING);
    }

    static void build(FlinkTuned.Topic topic) {
        new WordCounts().running(topic.untimed(byte[].class, line -> line), (word, window, added) -> Digest.add(word.hashCode(), window, added));
    }

    @Override void add(byte[] line, Map<String, long[]> partials) {
        for (int start = 0, end; start < line.length; start = end + 1) {
            end = start;
            while (end < line.length && (line[end] & 0xff) > ' ') end++;
            if (end > start) count(new String(line, start, end - start, StandardCharsets.UTF_8), partials);
        }
    }
}
