import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Sums events before they are exchanged. It holds a pane until the watermark passes it, or a checkpoint comes. */
@SuppressWarnings("serial")
final class Combiner<E, K, P, V> extends AbstractStreamOperator<Tuple2<K, V>> implements OneInputStreamOperator<E, Tuple2<K, V>> {
    private final Sum<E, K, P, V> sum;
    private final long paneMs;
    private final TreeMap<Long, Map<K, P>> panes = new TreeMap<>();
    /** The last event's pane, which is most likely the next one's too. */
    private Map<K, P> pane;
    private long paneStart;

    Combiner(Sum<E, K, P, V> sum, long paneMs) {
        this.sum = sum;
        this.paneMs = paneMs;
    }

    @Override public void processElement(StreamRecord<E> record) {
        long time = record.getTimestamp();
        if (pane == null || time < paneStart || time - paneStart >= paneMs) {
            paneStart = time - Math.floorMod(time, paneMs);
            pane = panes.computeIfAbsent(paneStart, start -> new HashMap<>(1 << 14));
        }
        sum.add(record.getValue(), pane);
    }

    @Override public void processWatermark(Watermark mark) throws Exception {
        flush(mark.getTimestamp());
        super.processWatermark(mark);
    }

    @Override public void prepareSnapshotPreBarrier(long checkpoint) {
        flush(Long.MAX_VALUE);
    }

    private void flush(long watermark) {
        var out = new StreamRecord<Tuple2<K, V>>(null);
        while (!panes.isEmpty() && panes.firstKey() + paneMs - 1 <= watermark) {
            long start = panes.firstKey();
            panes.remove(start).forEach((key, partial) -> output.collect(out.replace(Tuple2.of(key, sum.seal(partial)), start)));
            pane = null;
        }
    }
}
