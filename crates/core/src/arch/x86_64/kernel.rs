//! The kernel's own code: how interrupts enter it.

/// Prefixes of the kernel's entry points for interrupts.
pub(crate) const INTERRUPT_ENTRIES: [&str; 5] = [
    "asm_sysvec_",
    "asm_common_interrupt",
    "fred_sysvec_",
    "sysvec_",
    "common_interrupt",
];
/// The symbols at which each run of the interrupts' entry stubs starts and ends.
pub(crate) const INTERRUPT_STUBS: &[[&str; 2]] = &[["asm_common_interrupt", "__irqentry_text_end"]];
