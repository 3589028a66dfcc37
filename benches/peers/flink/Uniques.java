import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.util.Utf8;
import org.apache.datasketches.hll.HllSketch;
import org.apache.datasketches.hll.TgtHllType;
import org.apache.datasketches.hll.HllUnion;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The impressions and unique users of each campaign, by the hour. The table of ads is loaded before the clock starts. */
@SuppressWarnings("serial")
final class Uniques extends Sum<Uniques.Impression, String, Uniques.Reach, Tuple2<Long, byte[]>> {
    private static final long HOUR_MS = 3_600_000;
    private static final int LG_K = 12;

    record Impression(String campaign, Utf8 user, long time) {}

    static final class Reach {
        long impressions;
        /** A byte for each register is the quickest to update. */
        final HllSketch users = new HllSketch(LG_K, TgtHllType.HLL_8);
    }

    private Uniques() {
        super(Types.STRING, Types.TUPLE(Types.LONG, Types.PRIMITIVE_ARRAY(Types.BYTE)));
    }

    static void build(FlinkTuned.Topic topic) throws IOException {
        var impressions = topic.timed(Impression.class, new Decoder(campaigns(topic.task())), (event, _) -> event.time());
        new Uniques().tumbling(impressions, HOUR_MS, (campaign, hour, reach) -> {
            // The default estimate depends on the order of adding.
            Digest.estimate(campaign, hour, HllSketch.heapify(reach.f1).getCompositeEstimate());
            Digest.add(campaign.hashCode(), hour, reach.f0);
        });
    }

    @Override void add(Impression event, Map<String, Reach> partials) {
        Reach reach = partials.computeIfAbsent(event.campaign(), _ -> new Reach());
        reach.impressions++;
        reach.users.update(ByteBuffer.wrap(event.user().getBytes(), 0, event.user().getByteLength()));
    }

    @Override Tuple2<Long, byte[]> seal(Reach reach) {
        return Tuple2.of(reach.impressions, reach.users.toCompactByteArray());
    }

    @Override Tuple2<Long, byte[]> merge(Tuple2<Long, byte[]> one, Tuple2<Long, byte[]> other) {
        var union = new HllUnion(LG_K);
        union.update(HllSketch.heapify(one.f1));
        union.update(HllSketch.heapify(other.f1));
        return Tuple2.of(one.f0 + other.f0, union.getResult(TgtHllType.HLL_8).toCompactByteArray());
    }

    private static Map<Utf8, String> campaigns(Meter.Task task) throws IOException {
        var campaigns = new HashMap<Utf8, String>();
        var json = new ObjectMapper();
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(Map.<String, Object>of("bootstrap.servers", task.broker()), bytes, bytes)) {
            var partitions = consumer.partitionsFor(task.table()).stream().map(it -> new TopicPartition(it.topic(), it.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    var ad = json.readTree(record.value());
                    campaigns.put(new Utf8(ad.get("ad_id").asText()), ad.get("campaign").asText().intern());
                }
            }
        }
        return campaigns;
    }

    /** Reads only the leading fields, into buffers that it reuses. It knows the writer's schema, and asks no registry. */
    private static final class Decoder implements FlinkTuned.Parser<Impression> {
        private static final int CONFLUENT_PREFIX = 5;
        private final Map<Utf8, String> campaigns;
        private transient BinaryDecoder avro;
        private transient Utf8 ad, user;

        Decoder(Map<Utf8, String> campaigns) {
            this.campaigns = campaigns;
        }

        @Override public Impression parse(byte[] record) throws IOException {
            avro = DecoderFactory.get().binaryDecoder(record, CONFLUENT_PREFIX, record.length - CONFLUENT_PREFIX, avro);
            ad = avro.readString(ad);
            user = avro.readString(user);
            return new Impression(campaigns.getOrDefault(ad, "unknown"), user, avro.readLong());
        }
    }
}
