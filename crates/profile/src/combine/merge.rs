//! Sums profiles, one at a time, so that memory grows with distinct stacks and not with files.

use std::collections::{HashMap, HashSet};

use crate::time::microseconds;
use crate::{BranchCount, Builder, Error, Line, Location, Profile, ValueType};

/// Sums profiles. The sum keeps the sample types and the notes that all of them have. Their times
/// follow one another, unless one has none.
#[derive(Clone, Debug)]
pub struct Merger {
    builder: Builder,
    /// The sum's metadata: everything but the stacks and their tables.
    facts: Profile,
    /// For each sample type of the first profile, whether all the others have it too.
    is_common: Vec<bool>,
    periods_differ: bool,
    lacks_times: bool,
    /// By ID, the processes that had not ended, as indexes into those of `facts`.
    living: HashMap<u32, usize>,
}

impl Merger {
    /// Starts from one profile, dropping the table entries that none of its samples uses.
    pub fn new(first: &Profile) -> Self {
        let mut merger = Self {
            builder: Builder::new(first.sample_types.clone()),
            facts: Profile {
                sample_types: first.sample_types.clone(),
                default_sample_type: first.default_sample_type,
                period: first.period.clone(),
                start: first.start,
                notes: first.notes.clone(),
                pruning: first.pruning.clone(),
                ..Profile::default()
            },
            is_common: vec![true; first.sample_types.len()],
            periods_differ: false,
            lacks_times: false,
            living: HashMap::new(),
        };
        merger.add_samples(
            first,
            &Vec::from_iter((0..first.sample_types.len()).map(Some)),
        );
        merger
    }

    /// Adds another, unless it would leave the sum with no sample type.
    pub fn add(&mut self, next: &Profile) -> Result<(), Error> {
        if let Some(finer) = self.match_fractions(next) {
            return self.add(&finer);
        }
        let ours = self.facts.sample_types.iter().zip(&self.is_common);
        let ours = Vec::from_iter(ours.map(|(each, &is_common)| is_common.then_some(each)));
        // In reverse, so that the first of equal types counts.
        let theirs = next.sample_types.iter().enumerate().rev();
        let theirs = HashMap::<_, _>::from_iter(theirs.map(|(column, each)| (each, column)));
        let columns = Vec::from_iter(ours.iter().map(|&each| theirs.get(each?).copied()));
        if columns.iter().all(Option::is_none) {
            return Err(Error::NothingInCommon(
                names(next.sample_types.iter()),
                names(ours.into_iter().flatten()),
            ));
        }
        self.is_common = columns.iter().map(Option::is_some).collect();
        self.periods_differ |= self.facts.period != next.period && next.period.is_some();
        let facts = &mut self.facts;
        facts.start = facts.start.into_iter().chain(next.start).min();
        let notes = HashSet::<_>::from_iter(&next.notes);
        facts.notes.retain(|note| notes.contains(note));
        facts
            .pruning
            .take_if(|ours| next.pruning.as_ref() != Some(ours));
        self.add_samples(next, &columns);
        Ok(())
    }

    /// Folded profiles may count in different fractions, such as thousandths. This converts the
    /// coarser side to the finer unit, and returns a converted copy if that side is `next`.
    fn match_fractions(&mut self, next: &Profile) -> Option<Profile> {
        let ([ours], [theirs]) = (&mut self.facts.sample_types[..], &next.sample_types[..]) else {
            return None;
        };
        let (have, want) = (ours.denominator()?, theirs.denominator()?);
        if ours.name != theirs.name || have == want {
            return None;
        } else if have < want {
            self.builder.multiply(want / have);
            *ours = theirs.clone();
            return None;
        }
        let mut finer = next.clone();
        finer.sample_types = vec![ours.clone()];
        for sample in &mut finer.samples {
            sample.values[0] = sample.values[0].saturating_mul(have / want);
        }
        Some(finer)
    }

    /// How many stacks and processes the sum has.
    pub fn size(&self) -> usize {
        self.builder.sample_count() + self.facts.processes.len()
    }

    /// The sum.
    pub fn finish(self) -> Profile {
        let Self {
            builder,
            facts,
            is_common,
            periods_differ,
            lacks_times,
            ..
        } = self;
        let mut sum = builder.finish();
        sum.resolution = sum.resolution.max(facts.resolution);
        if lacks_times {
            sum.forget_times();
        }
        sum.sample_types.clone_from(&facts.sample_types);
        if is_common.contains(&false) {
            keep(&mut sum.sample_types, &is_common);
            for sample in &mut sum.samples {
                keep(&mut sample.values, &is_common);
            }
        }
        // Sample counts taken at different rates cannot be compared, so default to the period's
        // type, such as CPU time.
        let timed = facts.period.as_ref().filter(|_| periods_differ);
        let liked = [
            timed.map(|(unit, _)| unit),
            facts.sample_types.get(facts.default_sample_type),
        ];
        let column_of = |wanted| sum.sample_types.iter().position(|each| each == wanted);
        let default_sample_type = liked.into_iter().flatten().find_map(column_of).unwrap_or(0);
        Profile {
            default_sample_type,
            period: facts.period.filter(|_| !periods_differ),
            start: facts.start,
            duration: facts.duration,
            notes: facts.notes,
            pruning: facts.pruning,
            processes: facts.processes,
            ..sum
        }
    }

    /// One that outlived the last profile and began before this one is the same process.
    fn add_processes(&mut self, from: &Profile, offset_us: i64) {
        let all = &mut self.facts.processes;
        for mut process in from.processes.iter().cloned() {
            process.shift(offset_us);
            let known = self
                .living
                .remove(&process.pid)
                .filter(|_| process.start_us.is_none());
            let index = known.unwrap_or(all.len());
            self.living
                .extend(process.end_us.is_none().then_some((process.pid, index)));
            match all.get_mut(index) {
                Some(known) => (known.command, known.end_us) = (process.command, process.end_us),
                None => all.push(process),
            }
        }
    }

    fn add_samples(&mut self, from: &Profile, columns: &[Option<usize>]) {
        let offset_us = microseconds(self.facts.duration);
        self.add_processes(from, offset_us);
        self.facts.duration = self.facts.duration.saturating_add(from.duration);
        self.facts.resolution = self.facts.resolution.max(from.resolution);
        self.lacks_times |= !from.has_times() && !from.samples.is_empty();
        let builder = &mut self.builder;
        let mut copier = Copier {
            from,
            modules: vec![None; from.modules.len()],
            functions: vec![None; from.functions.len()],
            locations: vec![None; from.locations.len()],
        };
        let mut label_sets = vec![None; from.label_sets.len()];
        let (mut stack, mut values) = (Vec::new(), Vec::new());
        for sample in &from.samples {
            stack.clear();
            stack.extend(sample.stack.iter().map(|&at| copier.location(at, builder)));
            values.clear();
            values.extend(
                columns
                    .iter()
                    .map(|column| column.map_or(0, |at| sample.values[at])),
            );
            let branches = Vec::from_iter(sample.branches.iter().map(|branch| BranchCount {
                from: copier.location(branch.from, builder),
                to: copier.location(branch.to, builder),
                ..*branch
            }));
            let set = sample.labels as usize;
            let labels = *label_sets[set]
                .get_or_insert_with(|| builder.label_set(from.label_sets[set].clone()));
            let mut times = sample.times.clone();
            for occurrence in &mut times.all {
                occurrence.start_us = occurrence.start_us.saturating_add(offset_us);
            }
            builder.add_with(&stack, labels, &values, branches, &times);
        }
    }
}

/// Copies one profile's table entries into the sum on first use, and remembers their new indexes.
struct Copier<'a> {
    from: &'a Profile,
    modules: Vec<Option<u32>>,
    functions: Vec<Option<u32>>,
    locations: Vec<Option<u32>>,
}

impl Copier<'_> {
    fn location(&mut self, index: u32, builder: &mut Builder) -> u32 {
        if let Some(known) = self.locations[index as usize] {
            return known;
        }
        let from = self.from;
        let old = &from.locations[index as usize];
        let lines = old.lines.iter().map(|&Line { function, line }| {
            let copy = || builder.function(from.functions[function as usize].clone());
            let function = *self.functions[function as usize].get_or_insert_with(copy);
            Line { function, line }
        });
        let lines = lines.collect();
        let module = old.module.map(|module| self.module(module, builder));
        let new = builder.location(Location {
            module,
            offset: old.offset,
            lines,
        });
        *self.locations[index as usize].insert(new)
    }

    fn module(&mut self, index: u32, builder: &mut Builder) -> u32 {
        *self.modules[index as usize].get_or_insert_with(|| builder.copy_module(self.from, index))
    }
}

fn keep<T>(items: &mut Vec<T>, wanted: &[bool]) {
    let mut wanted = wanted.iter();
    items.retain(|_| wanted.next() == Some(&true));
}

fn names<'a>(types: impl Iterator<Item = &'a ValueType>) -> String {
    Vec::from_iter(types.map(|each| format!("{}/{}", each.name, each.unit))).join(", ")
}
