import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;

/** A Nexmark bid. Parsed by streaming, and only until the fields that the queries use have been seen. */
record Bid(long auction, long price, long time) {
    private static final JsonFactory JSON = new JsonFactory();

    static Bid parse(byte[] event) throws IOException {
        try (JsonParser json = JSON.createParser(event)) {
            long auction = -1, price = -1, time = -1;
            json.nextToken();
            for (String field; (auction | price | time) < 0 && (field = json.nextFieldName()) != null; ) {
                json.nextToken();
                switch (field) {
                    case "auction" -> auction = json.getLongValue();
                    case "price" -> price = json.getLongValue();
                    case "date_time" -> time = json.getLongValue();
                    default -> json.skipChildren();
                }
            }
            return new Bid(auction, price, time);
        }
    }
}
