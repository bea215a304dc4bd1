//! Numbers each distinct pair of name and module, so that stacks can be compared as numbers.

use std::borrow::Cow;

use crate::builder::intern;
use crate::stacks::NO_STACK;
use crate::{IndexSet, Label, Profile, Sample};

/// The name of a function, a thread or a marker (a pseudo-frame such as `[lost: REASON]`).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name<'a> {
    /// What it is called.
    pub text: Cow<'a, str>,
    /// The base name of its module, or empty.
    pub module: &'a str,
}

pub(super) struct Names<'a> {
    pub all: IndexSet<Name<'a>>,
    /// The functions of all locations, innermost first. Location N has `starts[N]..starts[N + 1]`.
    functions: Vec<u32>,
    starts: Vec<u32>,
    divides: Vec<bool>,
    /// The thread's name for each label set.
    threads: Vec<Option<u32>>,
    /// The number of `[no stack]`, which is shown for a sample with no frames.
    pub nothing: u32,
}

impl<'a> Names<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut all = IndexSet::default();
        let mut number =
            |text: Cow<'a, str>, module: &'a str| intern(&mut all, Name { text, module });
        let locations = 0..profile.locations.len() as u32;
        let (mut functions, mut starts) = (Vec::new(), vec![0]);
        for location in locations.clone() {
            for frame in profile.frames(location) {
                let module = frame.module_name();
                functions.push(number(frame.name, module));
            }
            starts.push(functions.len() as u32);
        }
        let threads = (profile.label_sets.iter())
            .map(|labels| Label::thread_name(labels).map(|name| number(name.into(), "")))
            .collect();
        let nothing = number(NO_STACK.into(), "");
        let divides = locations.map(|at| profile.is_waker_divider(at)).collect();
        Self {
            all,
            functions,
            starts,
            divides,
            threads,
            nothing,
        }
    }

    pub fn get(&self, number: u32) -> Name<'a> {
        self.all[number as usize].clone()
    }

    pub fn thread(&self, sample: &Sample) -> Option<u32> {
        self.threads[sample.labels as usize]
    }

    /// A location's functions, innermost first.
    pub fn at(&self, location: u32) -> &[u32] {
        let at = location as usize;
        &self.functions[self.starts[at] as usize..self.starts[at + 1] as usize]
    }

    /// Splits a stack at its `--` marker. The first part is the sample's own locations, leaf first.
    /// The second is the waker's: its thread's name, and then its frames from root to leaf.
    pub fn sides<'s>(&self, sample: &'s Sample) -> (&'s [u32], &'s [u32]) {
        match sample
            .stack
            .iter()
            .rposition(|&at| self.divides[at as usize])
        {
            Some(divider) => (&sample.stack[divider + 1..], &sample.stack[..divider]),
            None => (&sample.stack, &[]),
        }
    }

    /// A sample's functions, leaf first, without its waker's.
    pub fn of(&self, sample: &Sample) -> impl Iterator<Item = u32> {
        self.sides(sample)
            .0
            .iter()
            .flat_map(|&at| self.at(at))
            .copied()
    }
}
