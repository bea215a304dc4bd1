// Runs javac with its arguments, over and over.
public class Compiling {
    public static void main(String[] arguments) {
        System.out.println(ProcessHandle.current().pid());
        for (; ; ) com.sun.tools.javac.Main.compile(arguments);
    }
}
