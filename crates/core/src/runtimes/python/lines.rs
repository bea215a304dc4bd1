//! Names Python's frames from what its steps have told of their code objects.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rootward_profile::Language;
use rootward_symbols::Frame as SourceLine;
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::abi::PythonCode;
use super::code::{self, Code};
use crate::runtimes::PresentedFrame;
use crate::store::Stacks;

/// Maps the key that identifies a Python frame to its function, file and line.
#[derive(Default)]
pub(super) struct SourceLines {
    /// `None` for a frame that is not shown.
    by_key: FxHashMap<u64, Option<Arc<SourceLine>>>,
    codes: FxHashMap<u64, Code>,
}

impl SourceLines {
    pub(super) fn shown(&mut self, key: u64, stacks: &Stacks) -> Option<PresentedFrame> {
        if !self.by_key.contains_key(&key) && self.learn(key, stacks).is_none() {
            // The frame's details never came, because the ring buffer was full.
            return Some(PresentedFrame::Marker("[unknown]".into()));
        }
        let place = self.by_key[&key].clone()?;
        Some(PresentedFrame::Source(place, Language::Python))
    }

    fn learn(&mut self, key: u64, stacks: &Stacks) -> Option<()> {
        let [code, offset] = <[u64; 2]>::read_from_bytes(&stacks.bytes(key)?).ok()?;
        if let Entry::Vacant(unread) = self.codes.entry(code) {
            let sent = PythonCode::read_from_bytes(&stacks.bytes(code)?).ok()?;
            let string = |key| Some(code::string(&stacks.bytes(key)?, key & 7));
            let (name, file) = (string(sent.name)?, string(sent.file)?);
            let table = stacks.bytes(sent.lines).unwrap_or_default();
            unread.insert(Code::new(name, file, sent.first_line, &table, sent.minor));
        }
        let place = self.codes[&code].frame_at(offset as i64);
        self.by_key.insert(key, place.map(Arc::new));
        Some(())
    }
}
