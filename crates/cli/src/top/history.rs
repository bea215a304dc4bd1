//! What `top` has recorded: its last seconds, and the profile so far.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rootward_profile::{Merger, Profile};

/// `top` may run for days. When the profile so far has this many stacks and processes, it starts
/// anew.
const MOST_ENTRIES: usize = 500_000;
const MOST_WARNINGS: usize = 10;

pub struct History {
    window: Duration,
    recent: VecDeque<Profile>,
    sum: Option<Merger>,
    pub warnings: Vec<String>,
}

pub fn lock(history: &Mutex<History>) -> MutexGuard<'_, History> {
    history.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Intervals of one recording have the same sample types, so adding one cannot fail.
fn add_to(sum: &mut Option<Merger>, profile: &Profile) {
    match sum {
        Some(sum) => drop(sum.add(profile)),
        None => *sum = Some(Merger::new(profile)),
    }
}

impl History {
    pub fn new(window: Duration) -> Self {
        Self {
            window,
            recent: VecDeque::new(),
            sum: None,
            warnings: Vec::new(),
        }
    }

    /// Adds an interval, and returns the sum of those in the window.
    pub fn add(&mut self, mut interval: Profile, warnings: Vec<String>) -> Profile {
        for warning in warnings {
            // Those that differ only in their figures are one.
            let words = |text: &str| text.replace(|it: char| it.is_ascii_digit(), "");
            self.warnings
                .retain(|known| words(known) != words(&warning));
            self.warnings.push(warning);
        }
        self.warnings.truncate(MOST_WARNINGS);
        self.sum.take_if(|sum| sum.size() > MOST_ENTRIES);
        add_to(&mut self.sum, &interval);
        interval.forget_times();
        self.recent.push_back(interval);
        let length = |all: &VecDeque<Profile>| all.iter().map(|it| it.duration).sum::<Duration>();
        while self.recent.len() > 1 && length(&self.recent) > self.window + super::REFRESH / 2 {
            self.recent.pop_front();
        }
        let mut window = None;
        self.recent.iter().for_each(|it| add_to(&mut window, it));
        window.map(Merger::finish).unwrap_or_default()
    }

    pub fn all(&self) -> Option<Profile> {
        self.sum.clone().map(Merger::finish)
    }
}
