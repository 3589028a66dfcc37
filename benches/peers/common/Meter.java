import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;

/** Times a job from its first record to its last result, so a peer's start-up and shutdown are not held against it. */
public final class Meter {
    /** The table is null for a job that has none. */
    public record Task(String job, String broker, String topic, int workers, String table) {
        public void requireAds() {
            if (!job.equals("ads")) throw new IllegalArgumentException("this peer has only the job ads, not " + job);
        }
    }

    public interface Peer {
        Running start(Task task) throws Exception;
    }

    public interface Running {
        /** Returns once the job no longer uses the machine. */
        void stop() throws Exception;

        default boolean hasEnded() {
            return false;
        }
    }

    private static final long PATIENCE_NS = 600_000_000_000L;
    private static volatile long startWall, startCpu;

    public static void started() {
        if (startWall == 0) {
            startCpu = cpu();
            startWall = System.nanoTime();
        }
    }

    /** Arguments: JOB BROKER TOPIC EVENTS COUNT WORKERS [TABLE]. Makes a pass for each line of input, then exits. */
    public static void run(String[] args, Peer peer) {
        try {
            var task = new Task(args[0], args[1], args[2], Integer.parseInt(args[5]), args.length > 6 ? args[6] : null);
            var requests = new BufferedReader(new InputStreamReader(System.in));
            while (requests.readLine() != null) pass(peer, task, Long.parseLong(args[3]), Long.parseLong(args[4]));
            Runtime.getRuntime().halt(0);
        } catch (Throwable error) {
            // The peer's own threads would keep the JVM alive.
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static void pass(Peer peer, Task task, long events, long count) throws Exception {
        Digest.reset();
        startWall = 0;
        Running running = peer.start(task);
        long began = System.nanoTime();
        while (Digest.count() < count && !running.hasEnded() && System.nanoTime() - began < PATIENCE_NS) Thread.sleep(5);
        double wall = System.nanoTime() - startWall, cpu = cpu() - startCpu;
        running.stop();
        System.out.println(String.format(Locale.ROOT,
            "{\"events_per_s\":%.0f,\"cpu_ns_per_event\":%.0f,\"peak_rss_mib\":%d,\"digest\":%s}",
            events / wall * 1e9, cpu / events, peakRssMib(), Digest.json()));
    }

    private static long cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    private static long peakRssMib() throws Exception {
        String line = Files.readAllLines(Path.of("/proc/self/status")).stream().filter(l -> l.startsWith("VmHWM")).findFirst().orElseThrow();
        return Long.parseLong(line.replaceAll("\\D", "")) / 1024;
    }
}
