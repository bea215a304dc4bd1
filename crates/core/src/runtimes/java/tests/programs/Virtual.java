// Virtual threads that yield at the bottom of a deep chain, so that most of it stays frozen.
// It needs JDK 21, which runs it from its source.
public class Virtual {
    static int spin(int seed) {
        for (int round = 0; round < 20000; round++) seed = seed * 31 + (seed >>> round);
        return seed;
    }

    static int bottom(long end) {
        int sum = 0;
        for (; System.nanoTime() < end; Thread.yield()) sum += spin(sum);
        return sum;
    }

    static int descend(int depth, long end) {
        return (depth == 0 ? bottom(end) : descend(depth - 1, end)) + 1;
    }

    public static void main(String[] arguments) throws Exception {
        long end = System.nanoTime() + 1_000_000_000L;
        Thread.startVirtualThread(() -> descend(400, end)).join();
    }
}
