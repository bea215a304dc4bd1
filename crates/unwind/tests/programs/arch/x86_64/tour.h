// Raises SIGILL.
#define ILLEGAL() __builtin_trap()
#define IN_VDSO clock_gettime
