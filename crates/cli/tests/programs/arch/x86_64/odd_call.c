// Calls back from a frame whose CFI only user space can evaluate, so every walk needs a snapshot.
// build odd-call.so: gcc -shared $SOURCE -o $OUTPUT

__asm__(".globl odd_call; .type odd_call, @function; odd_call: .cfi_startproc\n"
        "push %rax\n"
        // The CFA is (rsp & rsp) + 16.
        ".cfi_escape 0x0f, 6, 0x77, 0, 0x12, 0x1a, 0x23, 16\n"
        "call *%rdi; pop %rcx; .cfi_def_cfa %rsp, 8; ret\n"
        ".cfi_endproc; .size odd_call, . - odd_call");
