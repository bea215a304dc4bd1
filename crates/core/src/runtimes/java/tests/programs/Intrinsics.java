// Runs code that the JVM writes by hand, just after a recursion has left its return addresses below
// the stack pointer. Some of that code moves the stack pointer, or borrows the frame pointer.
// usage: Intrinsics SECONDS
// build java-intrinsics: mkdir -p $OUTPUT && javac -nowarn --release 8 -d $OUTPUT $SOURCE
// build java-intrinsics: touch $OUTPUT
import java.math.BigInteger;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.util.Arrays;
import java.util.Base64;
import java.util.concurrent.Callable;
import java.util.zip.CRC32;

public class Intrinsics {
    static String near = "abcdefghijkl", end = "kl", wide = "\u0100bcdefg", word = "the last words";
    static String far = String.format("%500s", word);
    static byte[] bytes = new byte[2048], same = new byte[2048];
    static double real = 1.2345e30;
    static BigInteger large = BigInteger.ONE.shiftLeft(1024).subtract(BigInteger.TEN).add(BigInteger.ONE);
    static Object sink;

    static int descend(int depth) {
        return depth == 0 ? 0 : descend(depth - 1) + 1;
    }

    public static void main(String[] words) throws Exception {
        MessageDigest sha256 = MessageDigest.getInstance("SHA-256"), sha512 = MessageDigest.getInstance("SHA-512");
        CRC32 crc = new CRC32();
        Callable<?>[] all = {
            () -> near.indexOf(end) + near.indexOf("lo") + wide.indexOf(end),
            () -> far.indexOf(word) > far.indexOf('w'),
            () -> far.compareTo(word) > 0 == Arrays.equals(bytes, same),
            () -> new String(far.getBytes(StandardCharsets.UTF_8), StandardCharsets.UTF_8).toCharArray(),
            () -> Math.pow(real, 0.3) + Math.sin(real) + Math.log(real) + real % 7 > (int) real,
            () -> large.multiply(large).multiply(large),
            () -> sha256.digest(bytes),
            () -> sha512.digest(bytes),
            () -> Base64.getEncoder().encode(bytes),
            () -> {
                crc.update(bytes);
                return crc;
            },
        };
        long each = 1_000_000_000L * Integer.parseInt(words[0]) / all.length;
        for (Callable<?> one : all) {
            for (long last = System.nanoTime() + each; System.nanoTime() < last;) {
                for (int round = 0; round < 100; round++) {
                    descend(30);
                    sink = one.call();
                }
            }
        }
    }
}
