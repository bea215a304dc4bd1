//! The kernel's own code: how interrupts enter it.

/// Prefixes of the kernel's entry points for interrupts.
pub(crate) const INTERRUPT_ENTRIES: [&str; 5] = [
    "asm_sysvec_",
    "asm_common_interrupt",
    "fred_sysvec_",
    "sysvec_",
    "common_interrupt",
];
/// The first of the interrupts' entry stubs, which run up to `__irqentry_text_end`.
pub(crate) const FIRST_INTERRUPT_ENTRY: &str = "asm_common_interrupt";
