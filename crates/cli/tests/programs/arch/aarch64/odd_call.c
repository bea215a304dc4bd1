// Calls back from a frame whose CFI only user space can evaluate, so every walk needs a snapshot.
// build odd-call.so: gcc -shared $SOURCE -o $OUTPUT

__asm__(".globl odd_call; .type odd_call, @function; odd_call: .cfi_startproc\n"
        "str x30, [sp, #-16]!\n"
        // The CFA is (sp & sp) + 16.
        ".cfi_escape 0x0f, 6, 0x8f, 0, 0x12, 0x1a, 0x23, 16; .cfi_offset x30, -16\n"
        "blr x0; ldr x30, [sp], #16; .cfi_def_cfa sp, 0; .cfi_restore x30; ret\n"
        ".cfi_endproc; .size odd_call, . - odd_call");
