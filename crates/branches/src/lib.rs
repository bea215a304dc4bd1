//! Branch history: the path that each call of a function took to its return.
//!
//! A `plan` lists the branches in the function's `text`. A path comes either from following the
//! hits of probes on them, or from trimming the `hardware`'s records to one call.
//!
//! Internal to rootward, but for what the `rootward` crate exports.

mod arch;
mod condition;
mod follow;
#[cfg(fuzzing)]
pub mod fuzzing;
mod hardware;
mod history;
mod naming;
mod paths;
mod plan;
mod shadow_stacks;
mod site;
mod source_lines;
mod subject;
mod text;
mod trace;
mod trim;
mod watcher;

use serde::Serialize;

pub use condition::ReturnCondition;
pub use hardware::{BranchRecorder, TakenBranch, diagnose};
pub use history::{BranchHistory, BranchPath, BranchStep, CodePlace, Gap};
pub use trace::BranchTrace;

/// Where a history comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum BranchSource {
    /// The CPU's record of its last taken branches.
    Hardware,
    /// Probes on the branch instructions.
    Software,
}

/// Asks which paths lead to a function's returns. See
/// [`Recorder::branches`](../rootward/struct.Recorder.html#method.branches).
#[derive(Clone, Debug)]
pub struct BranchQuery {
    function: String,
    condition: Option<ReturnCondition>,
    return_bits: Option<u32>,
    depth: Option<u8>,
    source: Option<BranchSource>,
    hit_rate_limit: u32,
}

impl BranchQuery {
    /// Every return of `PATH:FUNCTION` in user code, or of the kernel function of this name.
    pub fn new(function: &str) -> Self {
        Self {
            function: function.trim().into(),
            condition: None,
            return_bits: None,
            depth: None,
            source: None,
            hit_rate_limit: 50_000,
        }
    }

    /// Keeps only the calls whose value meets this.
    pub fn returns(mut self, condition: ReturnCondition) -> Self {
        self.condition = Some(condition);
        self
    }

    /// Takes the value to be 8, 16, 32 or 64 bits wide, and ignores the rest of its register.
    pub fn return_bits(mut self, bits: u32) -> Self {
        self.return_bits = Some(bits);
        self
    }

    /// Probes callees this many calls deep, which needs the software source. The default is 1 in
    /// user code and 0 in the kernel.
    pub fn depth(mut self, calls: u8) -> Self {
        self.depth = Some(calls);
        self
    }

    /// Uses this source or fails. The default is the hardware if it passes a self-test.
    pub fn source(mut self, source: BranchSource) -> Self {
        self.source = Some(source);
        self
    }

    /// Takes the probes out for a while when they are hit more often than this in a second, which
    /// is 50,000 by default.
    pub fn hit_rate_limit(mut self, hits: u32) -> Self {
        self.hit_rate_limit = hits.max(1);
        self
    }
}
