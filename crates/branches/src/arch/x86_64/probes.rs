//! Which threads a probe would harm.

/// The first release whose uprobes keep a CET shadow stack in step: see `branch_emulate_op()`.
pub(crate) const FIRST_SAFE_KERNEL: [u32; 2] = [7, 2];
/// The word in `GLIBC_TUNABLES` that asks for a shadow stack.
pub(crate) const SHADOW_STACK_TUNABLE: &str = "SHSTK";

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
