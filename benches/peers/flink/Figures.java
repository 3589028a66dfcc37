import java.util.Map;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.util.Collector;

/** A sum whose value is a few integers: by default, one count. */
@SuppressWarnings("serial")
abstract class Figures<E, K> extends Sum<E, K, long[], long[]> {
    static final TypeInformation<long[]> TYPE = PrimitiveArrayTypeInfo.LONG_PRIMITIVE_ARRAY_TYPE_INFO;

    Figures(TypeInformation<K> keyType) {
        super(keyType, TYPE);
    }

    static <K> void count(K key, Map<K, long[]> partials) {
        partials.computeIfAbsent(key, _ -> new long[1])[0]++;
    }

    @Override long[] seal(long[] partial) {
        return partial;
    }

    @Override long[] merge(long[] one, long[] other) {
        return new long[] {one[0] + other[0]};
    }

    /** Keeps totals for all time, with no windows or timers, and reports by how much each update changes them. */
    void running(DataStream<E> events, Report<K, long[]> report) {
        partials(events, Long.MAX_VALUE).process(new Totals(report), Types.VOID).sinkTo(new DiscardingSink<>());
    }

    private final class Totals extends KeyedProcessFunction<K, Tuple2<K, long[]>, Void> {
        private final Report<K, long[]> report;
        private transient ValueState<long[]> total;

        Totals(Report<K, long[]> report) {
            this.report = report;
        }

        @Override public void open(OpenContext context) {
            total = getRuntimeContext().getState(new ValueStateDescriptor<>("total", TYPE));
        }

        @Override public void processElement(Tuple2<K, long[]> partial, Context context, Collector<Void> out) throws Exception {
            long[] before = total.value(), change = partial.f1;
            long[] after = before == null ? change : merge(before, change);
            total.update(after);
            for (int i = 0; before != null && i < change.length; i++) change[i] = after[i] - before[i];
            report.total(partial.f0, 0, change);
        }
    }
}
