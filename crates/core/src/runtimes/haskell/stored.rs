//! Names the Haskell frames of a stored profile as they would have been named while recording.

use rootward_elf::FileOffset;
use rootward_profile::{Language, Profile};
use rootward_symbols::{FileNames, Frame, Names};
use rustc_hash::FxHashMap;

use super::bindings::{Bindings, Start, only};
use super::symbol::Symbol;
use crate::runtimes::StoredFrames;

#[derive(Default)]
pub(super) struct StoredHaskell {
    /// By module.
    bindings: FxHashMap<u32, Bindings>,
    /// By location, the symbols that the recording did not have.
    symbols: FxHashMap<u32, Symbol>,
}

impl StoredFrames for StoredHaskell {
    fn names(&mut self, profile: &Profile, index: u32, file: &mut FileNames) -> Option<Names> {
        let location = &profile.locations[index as usize];
        let old = &profile.functions[location.lines.last()?.function as usize];
        old.language.filter(|&it| it == Language::Haskell)?;
        let place = FileOffset(location.offset);
        if !old.system_name.is_empty() {
            // It was named while recording. The profile lacks its procedure's entry, which renaming
            // would need, so only the source file and line are looked up.
            return Some(only(Frame {
                name: old.name.clone(),
                system_name: old.system_name.clone(),
                ..file.name(place).frames.pop().unwrap_or_default()
            }));
        }
        let bindings = self.bindings.entry(location.module?).or_default();
        let frame = bindings.name(file, place, Start::of_stand_in(&old.name))?;
        let symbol = Symbol::parse(&frame.system_name);
        self.symbols.extend(symbol.map(|symbol| (index, symbol)));
        Some(only(frame))
    }

    /// Drops each wrapper frame that, by the new symbols, directly calls its own worker.
    fn trim(&self, profile: &mut Profile) {
        for sample in profile.samples.iter_mut() {
            let mut callee = None::<&Symbol>;
            sample.stack.retain(|location| {
                let caller = self.symbols.get(location);
                let pair = std::mem::replace(&mut callee, caller).zip(caller);
                !pair.is_some_and(|(worker, wrapper)| worker.works_for(wrapper))
            });
        }
    }
}
