//! Which threads a probe would harm.

/// The first release whose uprobes keep a guarded control stack in step.
pub(crate) const FIRST_SAFE_KERNEL: [u32; 2] = [6, 18];
/// The word in `GLIBC_TUNABLES` that asks for such a shadow stack.
pub(crate) const SHADOW_STACK_TUNABLE: &str = "glibc.cpu.aarch64_gcs";

/// Whether a thread's `/proc/TID/status` shows a shadow stack. It never does, but before that
/// release a kernel that has uprobes cannot be built with shadow stacks.
pub(crate) fn has_shadow_stack(_status: &str) -> bool {
    false
}
