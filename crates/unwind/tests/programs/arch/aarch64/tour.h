// Raises SIGILL. The compiler's own trap is a breakpoint, and `udf #0` looks like padding.
#define ILLEGAL()                                                                                  \
    ({                                                                                             \
        __asm__("udf #1");                                                                         \
        __builtin_unreachable();                                                                   \
    })
// Stepped under emulation, clock_gettime would start over at every tick.
#define IN_VDSO clock_getres
