// Has native code spoil each part of the interpreted frames above it in turn, and work meanwhile.
// build java-forged: mkdir -p $OUTPUT && javac -nowarn --release 8 -d $OUTPUT $SOURCE
// build java-forged: gcc -O2 -fno-omit-frame-pointer -shared -fPIC $(dirname $SOURCE)/forge.c -o $OUTPUT/libforge.so
// build java-forged: touch $OUTPUT
public class Forged {
    static native void forge();

    static void caller() {
        forge();
    }

    public static void main(String[] arguments) {
        System.load(System.getProperty("java.class.path") + "/libforge.so");
        caller();
    }
}
