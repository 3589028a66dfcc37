import java.util.Map;
import org.apache.flink.api.common.typeinfo.Types;

/** Nexmark q17: for each auction and day, its bids in all and in three ranks of price, and their least, most and sum. */
@SuppressWarnings("serial")
final class AuctionStatistics extends Figures<Bid, Long> {
    private static final long DAY_MS = 86_400_000;
    /** The day lies above the auction in one long, which is a cheaper key than a tuple. */
    private static final int AUCTION_BITS = 44;
    private static final int BIDS = 0, LOW = 1, MIDDLE = 2, HIGH = 3, LEAST = 4, MOST = 5, SUM = 6;

    private AuctionStatistics() {
        super(Types.LONG);
    }

    static void build(FlinkTuned.Topic topic) {
        new AuctionStatistics().running(topic.untimed(Bid.class, Bid::parse),
            (key, window, change) -> Digest.add(key & (1L << AUCTION_BITS) - 1, (key >> AUCTION_BITS) * DAY_MS, change));
    }

    @Override void add(Bid bid, Map<Long, long[]> partials) {
        long key = bid.time() / DAY_MS << AUCTION_BITS | bid.auction(), price = bid.price();
        long[] sum = partials.computeIfAbsent(key, _ -> new long[] {0, 0, 0, 0, Long.MAX_VALUE, 0, 0});
        sum[BIDS]++;
        sum[price < 10_000 ? LOW : price < 1_000_000 ? MIDDLE : HIGH]++;
        sum[LEAST] = Math.min(sum[LEAST], price);
        sum[MOST] = Math.max(sum[MOST], price);
        sum[SUM] += price;
    }

    @Override long[] merge(long[] a, long[] b) {
        return new long[] {a[BIDS] + b[BIDS], a[LOW] + b[LOW], a[MIDDLE] + b[MIDDLE], a[HIGH] + b[HIGH],
            Math.min(a[LEAST], b[LEAST]), Math.max(a[MOST], b[MOST]), a[SUM] + b[SUM]};
    }
}
