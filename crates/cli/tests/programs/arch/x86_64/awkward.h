// Functions of branchy.c that are hard to probe or to follow.

// Sets the flags, and adds bit N to its value if it does not take the jump at 8 * (N + 1).
long conditions(long flags, long counter);
FUNCTION(conditions, "xor %eax, %eax; mov %rsi, %rcx; nop; push %rdi; popf\n"
                     ".set bit, 1\n"
                     ".irp name, jo, jno, jb, jae, je, jne, jbe, ja, js, jns, jp, jnp, jl, jge, "
                     "jle, jg, jrcxz, loop, loope, loopne\n"
                     "\\name 1f; {disp32} lea bit(%rax), %eax; 1:\n"
                     ".set bit, 2 * bit\n"
                     ".endr; ret");

// Its data reads as a jump and a return.
long data_inside(void);
FUNCTION(data_inside, "mov 1f(%rip), %eax; jmp 2f; 1: .byte 0x74, 0, 0x90, 0xc3; 2: ret");

// Stock kernels take its first instruction for `je`.
long vector_first(void);
FUNCTION(vector_first, "vpcmpeqb %xmm0, %xmm0, %xmm1; vpmovmskb %xmm1, %eax; ret");

// The kernel refuses a jump with a hint.
long hinted(long value);
FUNCTION(hinted, "mov %rdi, %rax; test %rdi, %rdi; .byte 0x3e; jz 1f; inc %rax; 1: ret");

static void try_every_condition(void) {
    const long flag_bits[] = {1, 4, 0x40, 0x80, 0x800};
    for (int set = 0; set < 32; set++) {
        long flags = 0;
        for (int bit = 0; bit < 5; bit++)
            flags |= (set >> bit & 1) * flag_bits[bit];
        conditions(flags, set % 5);
    }
}
