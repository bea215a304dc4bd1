//! Has each process's runtime name its generated code, as that was when each stack was taken.

use std::collections::BTreeSet;
use std::sync::Arc;

use rootward_profile::Function;
use rootward_symbols::Frame;
use rustc_hash::FxHashMap;

use super::Assembler;
use crate::process::{Moment, Period, address_of};
use crate::runtimes::{CodeNames, Program, Programs};

const MOST_ADVICE: usize = 3;

/// The programs with generated code seen so far, keyed by the address of their `Program`.
#[derive(Default)]
pub(super) struct Generated(FxHashMap<usize, Met>);

struct Met {
    /// Holding it stops its address being reused.
    _program: Arc<Program>,
    names: Box<dyn CodeNames>,
    /// For each address, the last name given, and its location.
    locations: FxHashMap<u64, (Arc<Frame>, u32)>,
    unnamed: u64,
}

/// For a stack with generated code: its program's key in `Generated`, and when it was captured.
pub(super) struct Epoch(usize, Period);

impl Assembler<'_> {
    /// As [`Self::user_location`], for a frame of a stack with this epoch.
    pub(super) fn location_on(&mut self, epoch: Option<&Epoch>, packed: u64) -> u32 {
        let named = epoch.and_then(|it| self.named_location(it, address_of(packed)?));
        named.unwrap_or_else(|| self.user_location(packed))
    }

    fn named_location(&mut self, epoch: &Epoch, address: u64) -> Option<u32> {
        let frame = self.generated.name(epoch, address)?;
        let known = self.generated.0.get(&epoch.0)?.locations.get(&address);
        if let Some((_, location)) = known.filter(|(last, _)| Arc::ptr_eq(last, &frame)) {
            return Some(*location);
        }
        let function = Function {
            name: frame.name.clone(),
            system_name: frame.system_name.clone(),
            file: frame.file.clone(),
            ..Function::default()
        };
        let location = self.generated_location("[jit]", function, frame.line, Some(address));
        let met = self.generated.0.get_mut(&epoch.0)?;
        met.locations.insert(address, (frame, location));
        Some(location)
    }
}

impl Generated {
    /// `None` if these frames have no generated code, or nothing can name it.
    pub(super) fn epoch(
        &mut self,
        programs: &Programs,
        packed: &[u64],
        moment: Moment,
    ) -> Option<Epoch> {
        packed.iter().find_map(|&frame| address_of(frame))?;
        let program = programs.get(moment)?;
        let key = Arc::as_ptr(&program).addr();
        if let std::collections::hash_map::Entry::Vacant(new) = self.0.entry(key) {
            new.insert(Met {
                names: program.code_names()?,
                _program: program,
                locations: FxHashMap::default(),
                unnamed: 0,
            });
        }
        Some(Epoch(key, moment.generation()))
    }

    pub(super) fn name(&mut self, Epoch(key, period): &Epoch, address: u64) -> Option<Arc<Frame>> {
        let met = self.0.get_mut(key)?;
        let name = met.names.name(address, period);
        met.unnamed += u64::from(name.is_none());
        name
    }

    /// The frames that can be trusted, and the reason if that is not all of them.
    pub(super) fn trusted<'a>(
        &self,
        epoch: Option<&Epoch>,
        packed: &'a [u64],
    ) -> (&'a [u64], Option<&'static str>) {
        let doubt = epoch.and_then(|Epoch(key, _)| self.0.get(key)?.names.doubt());
        match doubt.zip(packed.iter().position(|&it| address_of(it).is_some())) {
            Some((doubt, first)) => (&packed[..=first], Some(doubt.reason)),
            None => (packed, None),
        }
    }

    /// Why frames of generated code have no names, and the fixes.
    pub(super) fn advice(&self) -> Option<String> {
        let mut weights = FxHashMap::<String, u64>::default();
        for met in self.0.values().filter(|met| met.unnamed > 0) {
            *weights.entry(met.names.advice()).or_default() += met.unnamed;
        }
        let mut all = Vec::from_iter(weights.into_iter().map(|(text, weight)| (weight, text)));
        all.sort_unstable();
        let weightiest = all
            .into_iter()
            .rev()
            .take(MOST_ADVICE)
            .map(|(_, text)| text);
        weightiest.reduce(|text, more| format!("{text}. Elsewhere: {more}"))
    }

    pub(super) fn warnings(&self) -> BTreeSet<String> {
        let doubts = self.0.values().filter_map(|met| met.names.doubt());
        doubts.map(|doubt| doubt.warning.into()).collect()
    }
}
