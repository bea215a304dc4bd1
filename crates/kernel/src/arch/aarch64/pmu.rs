//! What is particular to Arm's PMUs and debug registers.

/// The PMUs whose branch records a snapshot must name. The kernel takes no snapshot of BRBE's.
pub(crate) const HYBRID_PMUS: [&str; 0] = [];
/// A generic event goes to the PMU of the CPU that it is opened on. Before Linux 6.6, one whose
/// config names a PMU is refused.
pub(crate) const CONFIG_NAMES_PMU: bool = false;
/// The length that the kernel demands of a watchpoint on an instruction, as it is spelt.
pub(crate) const CODE_WATCHPOINT_LENGTH: &str = "4";

/// Why no event is precise, if none can be. Arm's driver takes `p`, and ignores it.
pub const NO_PRECISE_EVENTS: Option<&str> =
    Some("Arm's PMU has none, so a sample may land a few instructions late");

// Parts of messages.
pub(crate) const EXAMPLE_TERM: &str = "PMU/event=0x11/";
pub(crate) const EXAMPLE_TERMS: &str = "r11";
pub(crate) const NO_WATCHPOINT_LEFT: &str = "all of the CPU's watchpoint registers are in use";
pub(crate) const BRANCH_HARDWARE: &str =
    "they need a hardware event, a CPU with Arm's BRBE, and Linux 6.17 or later";
pub(crate) const WATCHPOINT_RULES: &str =
    "arm64 watches 1 to 8 bytes within an aligned word, or an instruction for `x` with no length";

/// Whether a PMU's samples name an instruction from before their interrupt, whatever `precise_ip`
/// is. Only SPE's do, and no BPF runs on those.
pub(crate) fn is_always_precise(_pmu: &str) -> bool {
    false
}
