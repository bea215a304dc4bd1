//! The programs, probes and events behind branch history.

pub mod abi;
mod hardware;
mod probes;
mod programs;
mod tools;

pub use hardware::{BranchRecorders, BranchScope, SnapshotTrial};
pub use probes::{BranchProbes, ProbePlace};
pub use programs::{BranchHook, BranchPrograms, BranchRecord, BranchRing};
pub use tools::{KernelText, has_uprobe_multi};
