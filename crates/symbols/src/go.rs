//! Functions, inlined calls and lines from Go's pclntab.

use std::ops::Range;

use rootward_elf::ElfFile;
use rootward_elf::go::{Pclntab, Run};

use crate::Frame;

const INLINE_LIMIT: usize = 256;
/// The most steps that the tables may take for one address.
const STEP_LIMIT: usize = 4 << 20;

pub(crate) struct GoTable(Pclntab);

impl GoTable {
    pub fn read(file: &ElfFile) -> Option<Self> {
        Some(Self(Pclntab::read(file)?.with_inlined_calls(file)))
    }

    /// The frames at `address`, innermost first.
    pub fn frames(&self, address: u64) -> Option<Vec<Frame>> {
        let function = self.0.function_at(address)?;
        let own_name = function.name()?;
        let mut at = address.checked_sub(function.address)?;
        let mut frames = Vec::new();
        let steps = &mut (0..STEP_LIMIT);
        while frames.len() < INLINE_LIMIT {
            // The line table ends with the function, so padding gets no name.
            let line = value_at(function.lines(), at, steps)?;
            let file = value_at(function.files(), at, steps).and_then(|file| function.file(file));
            let call = value_at(function.calls(), at, steps).map(|call| function.call(call));
            // Without the tree, the position would be that of a function we cannot name. The call
            // after a recovery has that of whatever code came before it.
            if call.is_some_and(|it| it.is_none() || function.recovers_at(at)) {
                return Some(vec![frame(own_name, None, 0)]);
            }
            let Some((name, site)) = call.flatten() else {
                frames.push(frame(own_name, file, line));
                return Some(frames);
            };
            frames.push(frame(name, file, line));
            at = site;
        }
        None
    }

    /// Every function's address and name.
    pub fn functions(&self) -> impl Iterator<Item = (u64, String)> {
        self.0.functions().filter_map(|(_, function)| {
            let name = String::from_utf8_lossy(function.name()?).into_owned();
            Some((function.address, name))
        })
    }

    /// Whether some call of the function of this name was inlined.
    pub fn inlines(&self, name: &str) -> bool {
        let mut steps = 0..16 * STEP_LIMIT;
        self.0.functions().any(|(_, function)| {
            let calls = function.calls().zip(&mut steps);
            let mut calls = calls.filter_map(|((call, _), _)| function.call(call.try_into().ok()?));
            calls.any(|(callee, _)| callee == name.as_bytes())
        })
    }

    /// The addresses of the function that holds one.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let function = self.0.function_at(address)?;
        Some(function.address..function.address.checked_add(function.size)?)
    }
}

/// The value at an offset, unless it is negative. Each run that is read takes one of the `steps`.
fn value_at(runs: impl Iterator<Item = Run>, at: u64, steps: &mut Range<usize>) -> Option<usize> {
    let ((value, _), _) = runs.zip(steps).find(|&((_, end), _)| end > at)?;
    value.try_into().ok()
}

fn frame(name: &[u8], file: Option<&[u8]>, line: usize) -> Frame {
    let name = String::from_utf8_lossy(name).into_owned();
    Frame {
        system_name: name.clone(),
        name,
        file: String::from_utf8_lossy(file.unwrap_or_default()).into_owned(),
        line: line as u32,
    }
}
