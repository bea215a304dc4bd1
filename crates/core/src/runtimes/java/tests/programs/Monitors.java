// Two threads contend for a monitor, and a third stays parked to the end. It runs until it is killed.
// build java-monitors: mkdir -p $OUTPUT && javac -nowarn --release 8 -d $OUTPUT $SOURCE && touch $OUTPUT
import java.util.concurrent.locks.LockSupport;

public class Monitors {
    static final Object MONITOR = new Object();

    static void hold() {
        synchronized (MONITOR) {
            LockSupport.parkNanos(4_000_000);
        }
    }

    static void holder() {
        for (; ; LockSupport.parkNanos(1_000_000)) hold();
    }

    static void enter() {
        synchronized (MONITOR) {
            MONITOR.hashCode();
        }
    }

    static void waiter() {
        for (; ; LockSupport.parkNanos(2_000_000)) enter();
    }

    static void idler() {
        for (; ; ) LockSupport.park();
    }

    public static void main(String[] arguments) throws Exception {
        new Thread(Monitors::holder, "the thread that holds it").start();
        new Thread(Monitors::waiter, "the thread that wants it").start();
        new Thread(Monitors::idler, "the thread that idles, \u00e9\u4e16").start();
        Thread.sleep(200);
        System.out.println("ready");
    }
}
