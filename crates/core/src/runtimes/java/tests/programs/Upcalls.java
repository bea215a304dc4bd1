// Has the C library's qsort call Java. It needs JDK 22, which runs it from its source.
import static java.lang.foreign.ValueLayout.*;

import java.lang.foreign.*;
import java.lang.invoke.MethodHandles;

public class Upcalls {
    static int compare(MemorySegment one, MemorySegment other) {
        return 0;
    }

    public static void main(String[] words) throws Throwable {
        var linker = Linker.nativeLinker();
        var qsort = linker.downcallHandle(linker.defaultLookup().find("qsort").get(),
                FunctionDescriptor.ofVoid(ADDRESS, JAVA_LONG, JAVA_LONG, ADDRESS));
        var shape = FunctionDescriptor.of(JAVA_INT, ADDRESS, ADDRESS);
        var compare = MethodHandles.lookup().findStatic(Upcalls.class, "compare", shape.toMethodType());
        var stub = linker.upcallStub(compare, shape, Arena.global());
        var items = Arena.global().allocate(4000);
        for (long end = System.nanoTime() + 1_000_000_000L; System.nanoTime() < end;) {
            qsort.invokeExact(items, 1000L, 4L, stub);
        }
    }
}
