import com.datastax.driver.core.Cluster;

/** Logs in to the host named by its argument, or fails. Cassandra opens its port before its first user exists. */
public final class Login {
    public static void main(String[] args) {
        Cluster.builder().addContactPoint(args[0]).withSSL().withCredentials("cassandra", "cassandra")
            .withoutMetrics().build().connect().execute("SELECT release_version FROM system.local");
        // Closing the driver gracefully takes two seconds.
        System.exit(0);
    }
}
