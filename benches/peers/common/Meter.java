import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.atomic.LongAdder;

/** Times a job from its first record to its last view, so a peer's start-up and shutdown are not held against it. */
public final class Meter {
    public interface Job {
        /** Starts the job, and returns what stops it. */
        AutoCloseable start(String broker, String topic, int workers) throws Exception;
    }

    private static final LongAdder VIEWS = new LongAdder();
    private static volatile long startWall, startCpu;

    public static void started() {
        if (startWall == 0) {
            startCpu = cpu();
            startWall = System.nanoTime();
        }
    }

    public static void counted(long views) {
        VIEWS.add(views);
    }

    /** Arguments: BROKER TOPIC EVENTS VIEWS WORKERS PASSES. Every pass after the first has a warm JVM. */
    @SuppressWarnings("try") // The running job is held only to be closed.
    public static void run(String name, String[] args, Job job) throws Exception {
        long events = Long.parseLong(args[2]), views = Long.parseLong(args[3]);
        for (int pass = 1; pass <= Integer.parseInt(args[5]); pass++) {
            VIEWS.reset();
            startWall = 0;
            try (AutoCloseable running = job.start(args[0], args[1], Integer.parseInt(args[4]))) {
                long deadline = System.nanoTime() + 600_000_000_000L;
                while (VIEWS.sum() < views && System.nanoTime() < deadline) Thread.sleep(5);
                double wall = System.nanoTime() - startWall, cpu = cpu() - startCpu;
                if (VIEWS.sum() != views) {
                    System.err.println(name + " counted " + VIEWS.sum() + " views, not " + views);
                    Runtime.getRuntime().halt(1);
                }
                System.out.printf("{\"peer\":\"%s\",\"pass\":%d,\"events_per_s\":%.0f,\"cpu_ns_per_event\":%.0f,\"peak_rss_mib\":%d}%n",
                    name, pass, events / wall * 1e9, cpu / events, peakRssMib());
            }
        }
        Runtime.getRuntime().halt(0);
    }

    private static long cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    private static long peakRssMib() throws Exception {
        String line = Files.readAllLines(Path.of("/proc/self/status")).stream().filter(l -> l.startsWith("VmHWM")).findFirst().orElseThrow();
        return Long.parseLong(line.replaceAll("\\D", "")) / 1024;
    }
}
