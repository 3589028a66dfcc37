import java.util.Map;
import org.apache.flink.api.common.typeinfo.Types;

/** The views of each ad in 10-second windows. */
@SuppressWarnings("serial")
final class AdViews extends Figures<View, String> {
    private AdViews() {
        super(Types.STRING);
    }

    static void build(FlinkTuned.Topic topic) {
        var views = topic.timed(View.class, View::parse, (view, _) -> view.time());
        new AdViews().tumbling(views, View.WINDOW_MS, (ad, window, total) -> Digest.add(ad.hashCode(), window, total));
    }

    @Override void add(View view, Map<String, long[]> partials) {
        count(view.ad(), partials);
    }
}
