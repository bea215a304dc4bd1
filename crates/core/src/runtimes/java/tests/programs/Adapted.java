// Calls through adapters, just after a recursion has left its return addresses below the stack
// pointer. `call` goes to the interpreter, in a class that can be unloaded, so that adapter has a
// barrier. `spread` comes from the interpreter, with arguments on the stack, and `gather` goes to it
// with many.
// build java-adapted: mkdir -p $OUTPUT && javac -nowarn --release 8 -d $OUTPUT $SOURCE
// build java-adapted: touch $OUTPUT
import java.net.URL;
import java.net.URLClassLoader;
import java.util.function.IntUnaryOperator;

public class Adapted {
    public static class Callee implements IntUnaryOperator {
        public int applyAsInt(int seed) {
            return seed + 1;
        }
    }

    static int descend(int depth) {
        return depth == 0 ? 0 : descend(depth - 1) + 1;
    }

    static int call(IntUnaryOperator callee) {
        return callee.applyAsInt(1) + 1;
    }

    static int sum(int a, int b, int c, int d, int e, int f, int g, int h, int i, int j, int k) {
        return a + k;
    }

    static int spread(int a) {
        for (int round = 0; round < 10; round++) a = sum(a, a, a, a, a, a, a, a, a, a, a);
        return a;
    }

    static int wide(
            long a0, long a1, long a2, long a3, long a4, long a5, long a6, long a7,
            long b0, long b1, long b2, long b3, long b4, long b5, long b6, long b7,
            long c0, long c1, long c2, long c3, long c4, long c5, long c6, long c7,
            long d0, long d1, long d2, long d3, long d4, long d5, long d6, long d7,
            long e0, long e1, long e2, long e3, long e4, long e5, long e6, long e7) {
        return (int) (a0 + e7);
    }

    static int gather(long a) {
        return wide(a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a,
                    a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a) + 1;
    }

    public static void main(String[] words) throws Exception {
        URL[] folder = {Adapted.class.getProtectionDomain().getCodeSource().getLocation()};
        Class<?> unloadable = new URLClassLoader(folder, null).loadClass("Adapted$Callee");
        IntUnaryOperator callee = (IntUnaryOperator) unloadable.newInstance();
        long end = System.nanoTime() + 1_000_000_000L * Integer.parseInt(words[0]);
        while (System.nanoTime() < end) {
            for (int round = 0; round < 1000; round++) {
                descend(60);
                call(callee);
                descend(60);
                spread(round);
                descend(60);
                gather(round);
            }
        }
    }
}
