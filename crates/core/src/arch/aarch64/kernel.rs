//! The kernel's own code: how interrupts enter it.

/// Prefixes of the kernel's entry points for interrupts.
pub(crate) const INTERRUPT_ENTRIES: [&str; 4] =
    ["el0t_64_irq", "el0t_64_fiq", "el1h_64_irq", "el1h_64_fiq"];
/// The symbols at which each run of the interrupts' entry stubs starts and ends: see entry.S.
pub(crate) const INTERRUPT_STUBS: &[[&str; 2]] = &[
    ["el1h_64_irq", "el1h_64_error"],
    ["el0t_64_irq", "el0t_64_error"],
];
