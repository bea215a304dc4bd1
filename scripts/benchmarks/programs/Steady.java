// Calls a generated class's `run` for as many seconds as each line of input says, and answers with
// how many calls that was. The line `profile` starts JFR's sampling at 1 ms.
import java.time.Duration;
import java.util.Scanner;
import jdk.jfr.Recording;

public class Steady {
    static int sum;

    public static void main(String[] arguments) {
        System.out.println(ProcessHandle.current().pid());
        for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
            String line = input.nextLine();
            long calls = 0;
            if (line.equals("profile")) {
                Recording recording = new Recording();
                recording.enable("jdk.ExecutionSample").withPeriod(Duration.ofMillis(1));
                recording.start();
            } else {
                long end = System.nanoTime() + (long) (1e9 * Double.parseDouble(line));
                for (; System.nanoTime() < end; calls++) sum += Generated.run(sum);
            }
            System.out.println(calls);
        }
    }
}
