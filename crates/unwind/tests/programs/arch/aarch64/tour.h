// Raises SIGILL. The compiler's own trap is a breakpoint.
#define ILLEGAL()                                                                                  \
    ({                                                                                             \
        __asm__("udf #0");                                                                         \
        __builtin_unreachable();                                                                   \
    })
// Stepped under emulation, clock_gettime would start over at every tick.
#define IN_VDSO clock_getres
