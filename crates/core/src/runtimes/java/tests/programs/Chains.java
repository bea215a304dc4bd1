// Runs known chains of calls on one thread, after printing each as the JVM itself sees it.
// The arguments are how many seconds it runs for, and any of `deoptimize` and `unload`.
// build java-chains: mkdir -p $OUTPUT && javac -nowarn --release 8 -d $OUTPUT $SOURCE
// build java-chains: jni=$(dirname $(dirname $(realpath $(command -v javac))))/include
// build java-chains: gcc -O2 -shared -fPIC -I $jni -I $jni/linux $(dirname $SOURCE)/relay.c -o $OUTPUT/librelay.so
// build java-chains: touch $OUTPUT
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MutableCallSite;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.function.IntUnaryOperator;

public class Chains {
    static final String FOLDER = System.getProperty("java.class.path");
    static final MutableCallSite SITE = new MutableCallSite(MethodHandles.constant(int.class, 1));
    static final MethodHandle CONSTANT = SITE.dynamicInvoker();
    static final Object[] KEPT = new Object[1 << 14];
    static final RuntimeException THROWN = new RuntimeException();
    static final Step[] STEPS = {new Wide(), new Locked(), new Deep(), new Throwing()};
    static final Shape[] SHAPES = {new Copying(), new Allocating(), new Native()};
    static final IntUnaryOperator LAMBDA = seed -> spin(seed) + 1;

    public static boolean telling = true;
    static volatile boolean done;
    static volatile IntUnaryOperator red, tan;
    static int next;

    interface Step {
        int take(Shape shape) throws Throwable;
    }

    abstract static class Shape {
        abstract int measure(int seed);
    }

    static class Wide implements Step {
        public int take(Shape shape) {
            return many(shape, 1, 2, 3, 4, 5, 6, 7, next) + 1;
        }
    }

    static class Locked implements Step {
        public synchronized int take(Shape shape) throws Throwable {
            return shape.measure(2) + (int) CONSTANT.invokeExact();
        }
    }

    static class Deep implements Step {
        public int take(Shape shape) {
            return recurse(shape, 4) + 3;
        }
    }

    static class Throwing implements Step {
        public int take(Shape shape) {
            try {
                return fail(shape);
            } catch (RuntimeException caught) {
                return 4;
            }
        }
    }

    static class Copying extends Shape {
        final long[] from = new long[700], to = new long[700];

        int measure(int seed) {
            return copy(from, to) + LAMBDA.applyAsInt(seed);
        }
    }

    static class Allocating extends Shape {
        int measure(int seed) {
            return allocate(seed) + 1;
        }
    }

    static class Native extends Shape {
        int measure(int seed) {
            return relay(seed) + 1;
        }
    }

    public static class Red implements IntUnaryOperator {
        public int applyAsInt(int seed) {
            return spin(seed) + 1;
        }
    }

    public static class Tan implements IntUnaryOperator {
        public int applyAsInt(int seed) {
            return spin(seed) + 2;
        }
    }

    static class Loader extends ClassLoader {
        IntUnaryOperator make(String name) throws Exception {
            byte[] code = Files.readAllBytes(Paths.get(FOLDER, name + ".class"));
            return (IntUnaryOperator) defineClass(name, code, 0, code.length).newInstance();
        }
    }

    static int many(Shape shape, long a, long b, long c, long d, long e, long f, long g, long h) {
        return shape.measure((int) (a + b + c + d + e + f + g + h)) + 1;
    }

    static int recurse(Shape shape, int depth) {
        if (depth == 0) return shape.measure(3);
        return recurse(shape, depth - 1) + 1;
    }

    static int fail(Shape shape) {
        int size = shape.measure(4);
        if (telling || (next & 63) == 0) throw THROWN;
        return size;
    }

    static native int relay(int seed);

    static int calledBack(int seed) {
        return spin(seed) + 1;
    }

    public static int spin(int seed) {
        if (telling) tell();
        for (int round = 0; round < 60; round++) seed = seed * 31 + (seed >>> round);
        return seed;
    }

    static int copy(long[] from, long[] to) {
        if (telling) tell();
        System.arraycopy(from, 0, to, 0, from.length);
        return 1;
    }

    static int allocate(int seed) {
        if (telling) tell();
        for (int count = 0; count < 8; count++) {
            Object[] old = (Object[]) KEPT[next++ * 61 & KEPT.length - 1];
            KEPT[next * 67 & KEPT.length - 1] = new Object[] {old == null ? null : old[1], new int[24]};
        }
        return seed;
    }

    static int underRed() {
        return red.applyAsInt(5);
    }

    static int underTan() {
        return tan.applyAsInt(6);
    }

    static int round() throws Throwable {
        int sum = underRed() + underTan();
        for (Step step : STEPS) for (Shape shape : SHAPES) sum += step.take(shape);
        return sum;
    }

    static void work() {
        try {
            for (; !done; ready()) round();
        } catch (Throwable thrown) {
            throw new Error(thrown);
        }
    }

    static void ready() {
        if (telling) System.out.println("ready");
        telling = false;
    }

    static void tell() {
        StackTraceElement[] frames = new Throwable().getStackTrace();
        StringBuilder line = new StringBuilder("chain ");
        for (int at = frames.length - 1; at > 0; at--) {
            StackTraceElement frame = frames[at];
            line.append(frame.getClassName()).append('.').append(frame.getMethodName());
            line.append(" (").append(frame.getFileName());
            if (frame.getLineNumber() > 0) line.append(':').append(frame.getLineNumber());
            line.append(at > 1 ? ");" : ")");
        }
        System.out.println(line);
    }

    // The two classes take turns at being loaded first, so each gets memory that the other had.
    static void load(int turn) throws Exception {
        if (turn % 2 == 0) red = new Loader().make("Chains$Red");
        tan = new Loader().make("Chains$Tan");
        if (turn % 2 == 1) red = new Loader().make("Chains$Red");
    }

    public static void main(String[] arguments) throws Exception {
        System.load(FOLDER + "/librelay.so");
        load(0);
        String asked = String.join(" ", arguments);
        Thread worker = new Thread(Chains::work, "a worker with a name of some length");
        worker.start();
        long end = System.nanoTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        for (int turn = 0; System.nanoTime() < end || telling; turn++) {
            Thread.sleep(60);
            if (asked.contains("deoptimize")) SITE.setTarget(MethodHandles.constant(int.class, turn));
            if (asked.contains("unload")) {
                load(turn);
                System.gc();
            }
        }
        done = true;
    }
}
