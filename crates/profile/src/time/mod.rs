//! When a profile's samples happened, and when its processes lived.

mod span;
mod timeline;

use std::time::Duration;

pub use self::timeline::Timeline;
use crate::{Label, Profile};

/// What a thread was doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    /// It was on a CPU.
    #[default]
    Running,
    /// It was waiting to be woken.
    Blocked,
    /// It was waiting for a CPU.
    Runnable,
}

impl State {
    /// In the order of their discriminants.
    pub const ALL: [Self; 3] = [Self::Running, Self::Blocked, Self::Runnable];

    /// Its name, as the sample types of a wall-clock profile have it.
    pub fn name(self) -> &'static str {
        ["running", "blocked", "runnable"][self as usize]
    }
}

/// One sample, hit or wait of a stack, or several that were summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Occurrence {
    /// From the profile's start. A wait may have begun before that.
    pub start_us: i64,
    /// How long the waits took together. It is 0 for samples and hits.
    pub length_us: u64,
    /// How many it stands for.
    pub count: u32,
    /// The ID of the thread that ended the wait, or 0.
    pub waker: u32,
    /// What the hits weighed or the blocks took together, or 0. Below 0, they are blocks that left
    /// the heap.
    pub amount: i64,
}

impl Occurrence {
    /// `count` samples or hits.
    pub fn at(time_ns: u64, count: u64) -> Self {
        Self {
            start_us: (time_ns / 1000) as i64,
            count: count.try_into().unwrap_or(u32::MAX),
            ..Self::default()
        }
    }

    /// How many of its stack's events it stands for, or how much of their time.
    pub(crate) fn size(&self) -> u64 {
        match self.length_us {
            _ if !self.is_new() => 0,
            0 => self.count.max(1).into(),
            length => length,
        }
    }

    /// It is not for a free, nor for blocks that were live before the profile's start.
    fn is_new(&self) -> bool {
        self.amount == 0 || self.amount > 0 && self.start_us >= 0
    }

    pub(crate) fn end_us(&self) -> i64 {
        self.start_us.saturating_add_unsigned(self.length_us)
    }
}

/// When one stack was seen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Times {
    /// What its thread was doing.
    pub state: State,
    /// In order of time. Empty if times were not kept.
    pub all: Vec<Occurrence>,
}

impl Times {
    /// One sample, if its time is known.
    pub(crate) fn once(time_ns: Option<u64>) -> Self {
        Self {
            state: State::Running,
            all: Vec::from_iter(time_ns.map(|time_ns| Occurrence::at(time_ns, 1))),
        }
    }

    /// A stack's weight is shared among its occurrences in proportion to what this gives. It goes
    /// by their amounts, if there are any, unless the weight is a count of events.
    pub(crate) fn measure(&self, is_count: bool) -> fn(&Occurrence) -> u64 {
        match !is_count && self.all.iter().any(|it| it.amount > 0) {
            true => |it| if it.is_new() { it.amount as u64 } else { 0 },
            false => Occurrence::size,
        }
    }

    fn total(&self, measure: fn(&Occurrence) -> u64) -> u128 {
        self.all.iter().map(|it| u128::from(measure(it))).sum()
    }

    /// Each occurrence but the frees, with its part of `weight`. The parts add up to it exactly.
    pub(crate) fn share(
        &self,
        weight: i64,
        is_count: bool,
    ) -> impl Iterator<Item = (Occurrence, i64)> {
        let measure = match self.measure(is_count) {
            measure if self.total(measure) > 0 => measure,
            _ => |it: &Occurrence| it.amount.max(0) as u64,
        };
        let (whole, mut so_far, mut given) = (self.total(measure), 0, 0);
        self.all
            .iter()
            .filter(|it| it.amount >= 0)
            .map(move |&occurrence| {
                so_far += u128::from(measure(&occurrence));
                let before = std::mem::replace(&mut given, part_of(weight, so_far, whole));
                (occurrence, given - before)
            })
    }
}

/// `value * part / whole`, rounded. `part` must be at most `whole`.
fn part_of(value: i64, part: u128, whole: u128) -> i64 {
    let shift = whole.checked_ilog2().unwrap_or(0).saturating_sub(62);
    let (part, whole) = ((part >> shift) as i128, (whole >> shift).max(1) as i128);
    (i128::from(value) * part + whole / 2).div_euclid(whole) as i64
}

pub(crate) fn microseconds(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

/// A process that was followed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// Its ID.
    pub pid: u32,
    /// Its parent's ID, or 0.
    pub parent: u32,
    /// The command line of the last program that it ran, or that program's path.
    pub command: String,
    /// From the profile's start. `None` if it was running by then.
    pub start_us: Option<i64>,
    /// `None` if it outlived the profile.
    pub end_us: Option<i64>,
}

impl Process {
    pub(crate) fn shift(&mut self, by_us: i64) {
        for time in self.start_us.iter_mut().chain(&mut self.end_us) {
            *time = time.saturating_add(by_us);
        }
    }
}

impl Profile {
    /// Whether its samples say when they happened.
    pub fn has_times(&self) -> bool {
        self.samples.iter().any(|it| !it.times.all.is_empty())
    }

    /// Whether a sample type counts events or blocks, and does not sum their amounts.
    pub(crate) fn is_count(&self, column: usize) -> bool {
        column == 0 && self.sample_types[0].unit == "count"
            || self.sample_types[column].name.ends_with("_objects")
    }

    /// Whether a sample type holds what a heap has in use, and not a sum over time.
    pub(crate) fn is_in_use(&self, column: usize) -> bool {
        self.sample_types[column].name.starts_with("inuse_")
    }

    /// Moves all its samples and processes later by this much.
    pub fn shift_times(&mut self, by_us: i64) {
        for occurrence in self.samples.iter_mut().flat_map(|it| &mut it.times.all) {
            occurrence.start_us = occurrence.start_us.saturating_add(by_us);
        }
        self.processes.iter_mut().for_each(|it| it.shift(by_us));
    }

    /// Keeps only the sums.
    pub fn forget_times(&mut self) {
        self.samples
            .iter_mut()
            .for_each(|it| it.times.all = Vec::new());
        self.resolution = Duration::ZERO;
    }

    /// Makes the profile run from its first sample to its last, for a format that has only those.
    pub(crate) fn fit_to_times(&mut self) {
        let starts = || {
            self.samples
                .iter()
                .flat_map(|it| &it.times.all)
                .map(|it| it.start_us)
        };
        if let Some((first, last)) = starts().min().zip(starts().max()) {
            self.duration = Duration::from_micros(last.abs_diff(first) + 1);
            self.shift_times(-first);
        }
    }

    /// By label set, its process's and its thread's ID, or 0.
    pub(crate) fn ids(&self) -> Vec<[u32; 2]> {
        let ids = |labels: &Vec<Label>| {
            [Label::PID, Label::TID].map(|key| {
                let number = Label::number_of(labels, key);
                number.and_then(|it| it.try_into().ok()).unwrap_or(0)
            })
        };
        self.label_sets.iter().map(ids).collect()
    }
}
