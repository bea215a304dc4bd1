// Debian's interpreter from its shared library; or what looks like a version yet to come.
// build python-shared: gcc -O2 $SOURCE -o $OUTPUT -l:libpython3.11.so.1.0
// build python-future: gcc -O2 -DFUTURE -rdynamic $SOURCE -o $OUTPUT

#ifdef FUTURE
#include <time.h>

const unsigned long Py_Version = 0x036300f0;

__attribute__((noipa)) int _PyEval_EvalFrameDefault(void) {
    while (clock() < CLOCKS_PER_SEC / 4)
        for (volatile int round = 0; round < 100000; round++)
            ;
    return 1;
}

int main(void) { return _PyEval_EvalFrameDefault() != 1; }
#else
int Py_BytesMain(int count, char **arguments);

int main(int count, char **arguments) { return Py_BytesMain(count, arguments); }
#endif
