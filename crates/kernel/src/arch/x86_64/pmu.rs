//! What is particular to Intel's and AMD's PMUs and debug registers.

/// The PMUs of a hybrid CPU, one for each kind of core.
pub(crate) const HYBRID_PMUS: [&str; 3] = ["cpu_core", "cpu_atom", "cpu_lowpower"];
/// Whether a generic event's config must say which kind of core it is for.
pub(crate) const CONFIG_NAMES_PMU: bool = true;
/// The length that the kernel demands of a watchpoint on an instruction, as it is spelt.
pub(crate) const CODE_WATCHPOINT_LENGTH: &str = "8";

/// Why no event is precise, if none can be.
pub const NO_PRECISE_EVENTS: Option<&str> = None;

// Parts of messages.
pub(crate) const EXAMPLE_TERM: &str = "cpu/event=0x3c/";
pub(crate) const EXAMPLE_TERMS: &str = "cpu/event=0xc0,umask=0x1/";
pub(crate) const NO_WATCHPOINT_LEFT: &str = "all four debug registers are in use";
pub(crate) const BRANCH_HARDWARE: &str =
    "they need a hardware event, and Intel's LBR or AMD Zen 4 or later";
pub(crate) const WATCHPOINT_RULES: &str = "x86 watches 1, 2, 4 or 8 aligned bytes for `w` or `rw`, \
                                           or an instruction for `x` with no length";

/// Whether a PMU's samples name an instruction from before their interrupt, whatever `precise_ip`
/// is. Those of AMD's IBS do.
pub(crate) fn is_always_precise(pmu: &str) -> bool {
    pmu.starts_with("ibs_")
}
