//! The paths that calls took, as users of the library see them.

use std::fmt;

use rootward_core::{Frame, printable};
use rootward_symbols::{Piece, split_clone};
use serde::Serialize;

use super::{BranchQuery, BranchSource};

/// The paths that calls of a function took.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BranchHistory {
    /// The function, as it was asked for.
    pub function: String,
    /// The condition on its return value, as it was given.
    pub condition: Option<String>,
    /// What was traced.
    pub target: String,
    /// Where the branches come from.
    pub source: BranchSource,
    /// A description of that source, for display.
    pub method: String,
    /// How many calls were seen to return.
    pub returns: u64,
    /// How many of those met the condition.
    pub matched: u64,
    /// How many calls left by a tail call to code without probes, so that their value is unknown.
    pub tail_calls: u64,
    /// How many were not seen to end: they threw, jumped out, or were still running.
    pub unfinished: u64,
    /// How many were given up, since some of their hits were missed.
    pub missed: u64,
    /// Each distinct path, value and stack, commonest first. Tail calls come last.
    pub paths: Vec<BranchPath>,
    /// The places that steps refer to.
    pub places: Vec<CodePlace>,
    /// What is missing, and why.
    pub warnings: Vec<String>,
}

/// The calls that went one way, from one stack, to one value.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BranchPath {
    /// How many there were.
    pub count: u64,
    /// What they returned. `None` if the function returns nothing, or they left by a tail call.
    pub value: Option<i64>,
    /// The name of the error that the value is the negative of, such as `EINVAL`. A user
    /// function's -1 has none.
    pub error: Option<&'static str>,
    /// Whether they left by a tail call to code without probes.
    pub is_tail_call: bool,
    /// The branches that were taken, oldest first.
    pub steps: Vec<BranchStep>,
    /// The stack at the end, leaf first.
    pub stack: Vec<Frame>,
}

/// A taken branch, or a gap among them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BranchStep {
    /// How many calls below the traced function it lies.
    pub depth: u32,
    /// `conditional`, `jump`, `indirect jump`, `call`, `indirect call`, `return` or `gap`. It is
    /// `branch` where the hardware's record does not tell.
    pub kind: &'static str,
    /// The instruction, as an index into [`BranchHistory::places`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<usize>,
    /// Its target, if that is known. For the final return, see the path's stack instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<usize>,
    /// Why branches are missing here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<Gap>,
    /// In how many of the calls the CPU guessed it wrong, if it tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mispredicted: Option<u64>,
    /// The mean of the cycles since the branch before it, if the CPU counts them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles: Option<f64>,
}

/// Why branches are missing from a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Gap {
    /// They were the oldest, and did not fit in the CPU's records or the limit on steps.
    Earlier,
    /// They were in a callee that is too deep, or has no probes.
    NotFollowed,
    /// A callee did not return, and the function went on elsewhere.
    Unwound,
    /// They were at instructions without probes.
    Unprobed,
}

/// An instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CodePlace {
    /// Its function, or empty.
    pub function: String,
    /// Its distance from the start of that function, or of its cold part.
    pub function_offset: Option<u64>,
    /// Whether it is in a part that the compiler split off as seldom run.
    pub is_cold: bool,
    /// The functions that were inlined there, innermost first.
    pub inlined: Vec<String>,
    /// The path of its program or library, or a name such as `[kernel]`.
    pub file: String,
    /// Its offset in that file, as in a [`Frame`].
    pub offset: u64,
    /// Its source file, or empty.
    pub source: String,
    /// Its source line, or 0.
    pub line: u32,
    /// The text of that line, if the file is at hand.
    pub text: Option<String>,
}

impl BranchHistory {
    pub(super) fn new(query: &BranchQuery, target: String, source: BranchSource) -> Self {
        Self {
            function: query.function.clone(),
            condition: query.condition.as_ref().map(ToString::to_string),
            target,
            source,
            method: String::new(),
            returns: 0,
            matched: 0,
            tail_calls: 0,
            unfinished: 0,
            missed: 0,
            paths: Vec::new(),
            places: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

impl CodePlace {
    pub(super) fn of_names(
        file: &str,
        offset: u64,
        mut frames: Vec<rootward_symbols::Frame>,
    ) -> Self {
        let innermost = frames.first().cloned().unwrap_or_default();
        let outermost = frames.pop().unwrap_or_default();
        Self {
            is_cold: outermost.system_name != outermost.name
                && split_clone(&outermost.system_name).1 == Piece::Cold,
            function: outermost.name,
            inlined: frames.into_iter().map(|frame| frame.name).collect(),
            file: file.into(),
            offset,
            source: innermost.file,
            line: innermost.line,
            ..Self::default()
        }
    }
}

/// As `function+0x1a file.c:12`, in text that is safe for a terminal.
impl fmt::Display for CodePlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let base_name =
            |path: &'_ str| printable(path.rsplit('/').next().unwrap_or(path)).into_owned();
        let cold = if self.is_cold { ".cold" } else { "" };
        match (printable(&self.function), self.function_offset) {
            (name, _) if name.is_empty() => {
                write!(f, "{}+{:#x}", base_name(&self.file), self.offset)?
            }
            (name, Some(offset @ 1..)) => write!(f, "{name}{cold}+{offset:#x}")?,
            (name, _) => write!(f, "{name}{cold}")?,
        }
        if self.line != 0 {
            write!(f, " {}:{}", base_name(&self.source), self.line)?;
        }
        match self.inlined.first() {
            Some(name) => write!(f, " (in {})", printable(name)),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Earlier => "earlier branches were not kept",
            Self::NotFollowed => "not followed",
            Self::Unwound => "an exception or a longjmp came back here",
            Self::Unprobed => "branches without probes",
        })
    }
}
