// Raises SIGILL. The compiler's own trap is a breakpoint, and `udf` looks like data.
#define ILLEGAL() __asm__ volatile("mrs xzr, sctlr_el1")
// Stepped under emulation, clock_gettime would start over at every tick.
#define IN_VDSO clock_getres
