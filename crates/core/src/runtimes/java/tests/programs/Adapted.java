// Calls a method that is kept interpreted, just after a recursion has left its return addresses
// below the stack pointer. The method's class can be unloaded, so the adapter has a barrier.
// build java-adapted: mkdir -p $OUTPUT && javac -nowarn --release 8 -d $OUTPUT $SOURCE
// build java-adapted: touch $OUTPUT
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.function.IntUnaryOperator;

public class Adapted {
    public static class Callee implements IntUnaryOperator {
        public int applyAsInt(int seed) {
            return seed + 1;
        }
    }

    static class Loader extends ClassLoader {
        IntUnaryOperator make(String name) throws Exception {
            byte[] code = Files.readAllBytes(Paths.get(System.getProperty("java.class.path"), name + ".class"));
            return (IntUnaryOperator) defineClass(name, code, 0, code.length).newInstance();
        }
    }

    static int descend(int depth) {
        return depth == 0 ? 0 : descend(depth - 1) + 1;
    }

    static int call(IntUnaryOperator callee) {
        return callee.applyAsInt(1) + 1;
    }

    public static void main(String[] words) throws Exception {
        IntUnaryOperator callee = new Loader().make("Adapted$Callee");
        for (long end = System.nanoTime() + 2_000_000_000L; System.nanoTime() < end;) {
            for (int round = 0; round < 1000; round++) {
                descend(30);
                call(callee);
            }
        }
    }
}
