// A chain of calls through an interface and a virtual method, each with several receivers.
// build java-chain: mkdir -p $OUTPUT && javac -d $OUTPUT $SOURCE && touch $OUTPUT
public class Chain {
    interface Step {
        int take(Shape shape);
    }

    abstract static class Shape {
        abstract int measure();
    }

    static final Step[] STEPS = {
        new Step() { public int take(Shape shape) { return middle(shape) + 1; } },
        new Step() { public int take(Shape shape) { return middle(shape) + 2; } },
        new Step() { public int take(Shape shape) { return middle(shape) + 3; } },
    };

    static final Shape[] SHAPES = {
        new Shape() { int measure() { return inner(6) + 1; } },
        new Shape() { int measure() { return inner(7) + 2; } },
        new Shape() { int measure() { return inner(8) + 3; } },
    };

    static int inner(int rounds) {
        int sum = 0;
        for (int round = 0; round < rounds; round++) sum = sum * 31 + round;
        return sum;
    }

    static int middle(Shape shape) {
        return shape.measure() + 1;
    }

    static int outer() {
        int sum = 0;
        for (int round = 0; round < 900; round++) sum += STEPS[round % 3].take(SHAPES[round / 3 % 3]);
        return sum;
    }

    public static void main(String[] arguments) {
        System.out.println(ProcessHandle.current().pid());
        long end = System.nanoTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        while (System.nanoTime() < end) outer();
    }
}
