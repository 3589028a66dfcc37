import java.io.Serializable;
import java.time.Duration;
import java.util.Map;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;

/** A sum by key in two phases. Events E go into partial sums P where they are read, and those travel as values V. */
@SuppressWarnings("serial")
abstract class Sum<E, K, P, V> implements Serializable {
    interface Report<K, V> extends Serializable {
        void total(K key, long window, V total);
    }

    private final TypeInformation<K> keyType;
    final TypeInformation<V> valueType;

    Sum(TypeInformation<K> keyType, TypeInformation<V> valueType) {
        this.keyType = keyType;
        this.valueType = valueType;
    }

    abstract void add(E event, Map<K, P> partials);

    abstract V seal(P partial);

    /** Changes neither. */
    abstract V merge(V one, V other);

    /** The partial sums of each pane, at the worker that owns their key. Their timestamp is the pane's start. */
    KeyedStream<Tuple2<K, V>, K> partials(DataStream<E> events, long paneMs) {
        TypeInformation<Tuple2<K, V>> pairs = Types.TUPLE(keyType, valueType);
        return events.transform("combine", pairs, new Combiner<>(this, paneMs)).keyBy(partial -> partial.f0, keyType);
    }

    /** Reports each total once, when its window closes. */
    void tumbling(DataStream<E> events, long widthMs, Report<K, V> report) {
        WindowFunction<V, Void, K, TimeWindow> closed =
            (key, window, total, out) -> report.total(key, window.getStart(), total.iterator().next());
        partials(events, widthMs)
            .window(TumblingEventTimeWindows.of(Duration.ofMillis(widthMs)))
            .aggregate(new Merged(), closed, valueType, Types.VOID)
            .sinkTo(new DiscardingSink<>());
    }

    /** Unlike a reduce, this keeps no second copy of the key in the state. */
    private final class Merged implements AggregateFunction<Tuple2<K, V>, V, V> {
        @Override public V createAccumulator() {
            return null;
        }

        @Override public V add(Tuple2<K, V> partial, V total) {
            return total == null ? partial.f1 : merge(total, partial.f1);
        }

        @Override public V merge(V one, V other) {
            return Sum.this.merge(one, other);
        }

        @Override public V getResult(V total) {
            return total;
        }
    }
}
