import java.util.Arrays;
import java.util.Map;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/** Nexmark q5: the auction with the most bids in each 10 seconds, every 2 seconds. Of equals, the lowest id. */
@SuppressWarnings("serial")
final class HotItems {
    private static final long WIDTH_MS = 10_000, HOP_MS = 2_000;

    static void build(FlinkTuned.Topic topic) {
        var bids = topic.timed(Bid.class, Bid::parse, (bid, _) -> bid.time());
        var counts = new Bids().partials(bids, HOP_MS).process(new Windows(), Figures.TYPE);
        // A count is timed at its window's last instant, so each hop holds the counts of one window.
        new Hottest().tumbling(counts, HOP_MS, (all, hop, best) -> Digest.add(best[1], hop + HOP_MS - WIDTH_MS, best[0]));
    }

    private static final class Bids extends Figures<Bid, Long> {
        Bids() {
            super(Types.LONG);
        }

        @Override void add(Bid bid, Map<Long, long[]> partials) {
            count(bid.auction(), partials);
        }
    }

    /** Adds an auction's panes up to {count, auction} for each window. Flink's sliding windows would keep five copies. */
    private static final class Windows extends KeyedProcessFunction<Long, Tuple2<Long, long[]>, long[]> {
        /** A pane's start and a count, for each partial sum. */
        private transient ValueState<long[]> state;

        @Override public void open(OpenContext context) {
            state = getRuntimeContext().getState(new ValueStateDescriptor<>("panes", Figures.TYPE));
        }

        @Override public void processElement(Tuple2<Long, long[]> partial, Context context, Collector<long[]> out) throws Exception {
            long[] before = state.value(), panes = before == null ? new long[2] : Arrays.copyOf(before, before.length + 2);
            panes[panes.length - 2] = context.timestamp();
            panes[panes.length - 1] = partial.f1[0];
            state.update(panes);
            context.timerService().registerEventTimeTimer(context.timestamp() + HOP_MS - 1);
        }

        @Override public void onTimer(long last, OnTimerContext context, Collector<long[]> out) throws Exception {
            long[] panes = state.value();
            long start = last + 1 - WIDTH_MS, count = 0, newest = Long.MIN_VALUE;
            for (int i = 0; i < panes.length; i += 2) {
                if (panes[i] >= start && panes[i] <= last) count += panes[i + 1];
                newest = Math.max(newest, panes[i]);
            }
            if (count > 0) out.collect(new long[] {count, context.getCurrentKey()});
            // An auction takes bids only briefly, so its panes go all at once.
            if (newest > start) context.timerService().registerEventTimeTimer(last + HOP_MS);
            else state.clear();
        }
    }

    private static final class Hottest extends Figures<long[], Boolean> {
        Hottest() {
            super(Types.BOOLEAN);
        }

        @Override void add(long[] count, Map<Boolean, long[]> best) {
            best.merge(true, count, this::merge);
        }

        @Override long[] merge(long[] one, long[] other) {
            return one[0] > other[0] || one[0] == other[0] && one[1] < other[1] ? one : other;
        }
    }
}
