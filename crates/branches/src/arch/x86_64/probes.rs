//! Which instructions and threads a probe would harm.

use rootward_core::internal::is_misread;
use rootward_elf::arch::x86_64::iced_x86::{Instruction, Mnemonic, Register};

/// The word in `GLIBC_TUNABLES` that asks for a shadow stack.
pub(crate) const SHADOW_STACK_TUNABLE: &str = "SHSTK";

/// Besides what [`is_misread`] finds, uprobes mistake `xchg r8, rax` for a no-op, and refuse lock
/// and most segment prefixes (see `is_prefix_bad()`). They single-step with the trap flag set, so
/// instructions that would expose it are left out too.
pub(crate) fn is_safe_to_probe(instruction: &Instruction) -> bool {
    use Mnemonic::{Int, Popfq, Pushfq, Syscall, Xchg};
    use Register::{CS, DS, ES, SS};
    !matches!(
        instruction.mnemonic(),
        Int | Popfq | Pushfq | Syscall | Xchg
    ) && !is_misread(instruction)
        && !instruction.has_lock_prefix()
        && !matches!(instruction.segment_prefix(), CS | DS | ES | SS)
}

/// Whether a thread's `/proc/TID/status` shows a shadow stack.
pub(crate) fn has_shadow_stack(status: &str) -> bool {
    let mut features = (status.lines()).filter_map(|it| it.strip_prefix("x86_Thread_features:"));
    features.any(|list| list.contains("shstk"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shadow_stack_shows_in_the_status() {
        assert!(has_shadow_stack(
            "Name:\tapp\nx86_Thread_features:\tshstk wrss \n"
        ));
        assert!(!has_shadow_stack(
            "x86_Thread_features:\t\nx86_Thread_features_locked:\tshstk \n"
        ));
    }
}
