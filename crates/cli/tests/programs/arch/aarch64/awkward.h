// Functions of branchy.c that are hard to probe or to follow.

// Sets the flags, and adds bit N to its value if it does not take the jump at 8 * (N + 1).
long conditions(long zero, long counter, long flags);
FUNCTION(conditions, "nop; msr nzcv, x2\n"
                     ".set bit, 1\n"
                     ".irp name, b.eq, b.ne, b.cs, b.cc, b.mi, b.pl, b.vs, b.vc, b.hi, b.ls, b.ge, "
                     "b.lt, b.gt, b.le, \"cbz x1,\", \"cbnz x1,\", \"cbz w1,\", \"cbnz w1,\", "
                     "\"tbz x1, 1,\", \"tbnz x1, 32,\"\n"
                     "\\name 1f; orr x0, x0, bit; 1:\n"
                     ".set bit, 2 * bit\n"
                     ".endr; ret");

// Its data reads as a return.
long data_inside(void);
FUNCTION(data_inside, "ldr w0, 1f; b 2f; 1: .word 0xc3900074, 0xd65f03c0; 2: ret");

// The kernel refuses its first instruction.
long vector_first(void);
FUNCTION(vector_first, "msr nzcv, xzr; mov x0, 0xffff; ret");

// The kernel refuses a jump that authenticates its target.
long hinted(long value);
FUNCTION(hinted, ".arch armv8.3-a; add x0, x0, 1; adrp x1, 1f; add x1, x1, :lo12:1f; paciza x1; "
                 "braaz x1; 1: ret");

static void try_every_condition(void) {
    for (long set = 0; set < 32; set++)
        conditions(0, (set % 5 & 3) | (set % 5 & 4) << 30, (set & 15) << 28);
}
