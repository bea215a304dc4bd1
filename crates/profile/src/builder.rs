//! Assembles a profile, storing each distinct thing once.

use std::hash::Hash;

use indexmap::Equivalent;

use crate::{
    BranchCount, BranchKind, BranchTally, Function, IndexMap, IndexSet, Label, Line, Location,
    Module, Profile, Sample, Segment, State, Timeline, Times, ValueType,
};

/// Past this many, times get coarser.
pub(crate) const MOST_OCCURRENCES: usize = 4 << 20;

/// Assembles a [`Profile`]. Equal things get the same index.
#[derive(Clone, Debug)]
pub struct Builder {
    sample_types: Vec<ValueType>,
    /// Each with whether its offsets are ELF addresses.
    modules: IndexSet<(Module, bool)>,
    /// Collects the modules' segments, code offsets and code addresses. Its other fields are empty.
    layouts: Profile,
    functions: IndexSet<Function>,
    locations: IndexSet<Location>,
    label_sets: IndexSet<Vec<Label>>,
    samples: IndexMap<(Vec<u32>, u32, State), Vec<i64>>,
    times: Timeline,
    /// By sample, source, target and kind.
    branches: IndexMap<(u32, u32, u32, BranchKind), BranchTally>,
}

/// A borrowed key of `samples`, so that a lookup copies no stack. It hashes as the owned key does.
#[derive(Hash)]
struct SampleKey<'a>(&'a [u32], u32, State);

impl Equivalent<(Vec<u32>, u32, State)> for SampleKey<'_> {
    fn equivalent(&self, (stack, labels, state): &(Vec<u32>, u32, State)) -> bool {
        (self.1, self.2) == (*labels, *state) && self.0 == stack
    }
}

/// The index of `item` in `table`, which gains it if need be.
pub(crate) fn intern<T: Hash + Eq>(table: &mut IndexSet<T>, item: T) -> u32 {
    table.insert_full(item).0 as u32
}

impl Builder {
    /// Starts a profile whose samples have one value for each of `sample_types`.
    pub fn new(sample_types: Vec<ValueType>) -> Self {
        Self {
            sample_types,
            modules: IndexSet::default(),
            layouts: Profile::default(),
            functions: IndexSet::default(),
            locations: IndexSet::default(),
            label_sets: IndexSet::default(),
            samples: IndexMap::default(),
            times: Timeline::default(),
            branches: IndexMap::default(),
        }
    }

    /// The index of `module`.
    pub fn module(&mut self, module: Module) -> u32 {
        intern(&mut self.modules, (module, false))
    }

    /// Copies module `old` of `from`, with what is known of its layout, and gives its new index.
    pub(crate) fn copy_module(&mut self, from: &Profile, old: u32) -> u32 {
        let module = from.modules[old as usize].clone();
        let new = intern(&mut self.modules, (module, from.has_elf_addresses(old)));
        let (layouts, segments) = (&mut self.layouts, from.segments.get(&old));
        // A layout from ELF segments is exact, so one from a page-aligned mapping never
        // replaces it.
        if segments.is_some() || !layouts.segments.contains_key(&new) {
            let offset = from.code_offsets.get(&old);
            let address = from.code_addresses.get(&old);
            layouts
                .segments
                .extend(segments.map(|all| (new, all.clone())));
            layouts.code_offsets.extend(offset.map(|&at| (new, at)));
            layouts.code_addresses.extend(address.map(|&at| (new, at)));
        }
        new
    }

    pub(crate) fn sample_count(&self) -> usize {
        self.samples.len()
    }

    /// Multiplies every value so far.
    pub(crate) fn multiply(&mut self, factor: i64) {
        for value in self.samples.values_mut().flatten() {
            *value = value.saturating_mul(factor);
        }
    }

    /// Notes the `p_offset` of `module`'s first executable segment: see [`Profile::code_offsets`].
    pub fn code_offset(&mut self, module: u32, file_offset: u64) {
        self.layouts.code_offsets.insert(module, file_offset);
    }

    /// Notes `module`'s executable segments, and so its code offset.
    pub fn segments(&mut self, module: u32, segments: Vec<Segment>) {
        self.layouts.set_segments(module, segments);
    }

    /// The index of `function`.
    pub fn function(&mut self, function: Function) -> u32 {
        intern(&mut self.functions, function)
    }

    /// The index of `location`.
    pub fn location(&mut self, location: Location) -> u32 {
        intern(&mut self.locations, location)
    }

    /// The functions and lines of a location.
    pub fn lines(&self, location: u32) -> &[Line] {
        &self.locations[location as usize].lines
    }

    /// The index of a marker: a pseudo-frame such as `[incomplete: REASON]` or `--`.
    pub fn marker(&mut self, text: &str) -> u32 {
        let function = self.function(Function {
            name: text.to_owned(),
            ..Function::default()
        });
        self.location(Location {
            module: None,
            offset: 0,
            lines: vec![Line { function, line: 0 }],
        })
    }

    /// The index of `labels`, for [`Builder::add`].
    pub fn label_set(&mut self, labels: Vec<Label>) -> u32 {
        intern(&mut self.label_sets, labels)
    }

    /// Adds `values` to the sample with this stack (leaf first) and these labels.
    ///
    /// # Panics
    /// If there is not one value for each sample type.
    pub fn add(&mut self, stack: &[u32], labels: u32, values: &[i64]) {
        self.add_with(stack, labels, values, [], &Times::default());
    }

    /// As [`Builder::add`], for a sample that came with branch records or times. `values` may be
    /// all 0 if another call adds the sample's weight.
    pub fn add_with(
        &mut self,
        stack: &[u32],
        labels: u32,
        values: &[i64],
        branches: impl IntoIterator<Item = BranchCount>,
        times: &Times,
    ) {
        assert_eq!(values.len(), self.sample_types.len(), "one value a type");
        let sample = match self
            .samples
            .get_full_mut(&SampleKey(stack, labels, times.state))
        {
            Some((sample, _, sums)) => {
                add_values(sums, values);
                sample
            }
            None => {
                let key = (stack.to_vec(), labels, times.state);
                self.samples.insert_full(key, values.to_vec()).0
            }
        };
        for &occurrence in &times.all {
            self.times.add(sample as u32, occurrence, MOST_OCCURRENCES);
        }
        for branch in branches {
            let key = (sample as u32, branch.from, branch.to, branch.kind);
            *self.branches.entry(key).or_default() += branch.tally;
        }
    }

    /// The profile. Its default sample type is the first; it has no notes, period or start.
    pub fn finish(self) -> Profile {
        // pprof has no table of label sets, so number them as its reader will: by first use.
        let mut used = IndexSet::default();
        let resolution = self.times.resolution();
        let times = self.times.finish(self.samples.len());
        let mut samples: Vec<Sample> = (self.samples.into_iter().zip(times))
            .map(|(((stack, labels, state), values), all)| Sample {
                times: Times { state, all },
                stack,
                labels: intern(&mut used, labels),
                values,
                branches: Vec::new(),
            })
            .collect();
        for ((sample, from, to, kind), tally) in self.branches {
            samples[sample as usize].branches.push(BranchCount {
                from,
                to,
                kind,
                tally,
            });
        }
        Profile {
            sample_types: self.sample_types,
            modules: self.modules.into_iter().map(|(each, _)| each).collect(),
            functions: self.functions.into_iter().collect(),
            locations: self.locations.into_iter().collect(),
            label_sets: (used.into_iter())
                .map(|set| self.label_sets[set as usize].clone())
                .collect(),
            samples,
            resolution,
            ..self.layouts
        }
    }
}

pub(crate) fn add_values(sums: &mut [i64], values: &[i64]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum = sum.saturating_add(*value);
    }
}
