// Starts Python six times over, in whatever program it is preloaded into. Its two functions come
// to have the same address and the same version.
// build python-restarts.so: gcc -O2 -shared -fPIC $SOURCE -o $OUTPUT

#include "spin.h"

void Py_Initialize(void), Py_Finalize(void);
int PyRun_SimpleString(const char *source);

#define UNDER(name)                                                                                \
    FRAME void under_##name(void) {                                                                \
        Py_Initialize();                                                                           \
        PyRun_SimpleString("def " #name "():\n for _ in range(3000000): pass\n" #name "()");       \
        Py_Finalize();                                                                             \
        STAY();                                                                                    \
    }

UNDER(red)
UNDER(tan)

__attribute__((constructor)) static void take_turns(void) {
    for (int round = 0; round < 3; round++) {
        under_red();
        under_tan();
    }
    exit(0);
}
