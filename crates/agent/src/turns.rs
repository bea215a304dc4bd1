//! Lets other intervals pass one that keeps failing, and tells its fault from an outage.

use std::collections::HashMap;

/// An interval steps aside after this many failures in a row.
const STRIKES: u32 = 3;
/// Its request is given up once it has stepped aside, and seen another taken, this many times.
const PASSES: u32 = 5;

/// By the name of the interval's file.
#[derive(Default)]
pub(crate) struct Turns(HashMap<String, Record>);

#[derive(Default)]
struct Record {
    strikes: u32,
    is_aside: bool,
    passes: u32,
    halvings: u32,
}

impl Turns {
    pub(crate) fn is_aside(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|it| it.is_aside)
    }

    /// How often its requests should be halved, in case their size is the trouble.
    pub(crate) fn halvings(&self, name: &str) -> u32 {
        self.0.get(name).map_or(0, |it| it.halvings)
    }

    /// Counts a request that reached the receiver in vain. Returns whether to give it up.
    pub(crate) fn fail(&mut self, name: &str, may_shrink: bool) -> bool {
        let record = self.0.entry(name.into()).or_default();
        if record.passes >= PASSES {
            (record.strikes, record.passes) = (0, 0);
            return true;
        }
        record.strikes += 1;
        if record.strikes == STRIKES {
            (record.strikes, record.is_aside) = (0, true);
            record.halvings = record.halvings.saturating_add(may_shrink.into());
        }
        false
    }

    /// The receiver has taken something of this interval.
    pub(crate) fn succeed(&mut self, name: &str) {
        for record in self.0.values_mut().filter(|it| it.is_aside) {
            (record.strikes, record.is_aside) = (0, false);
            record.passes += 1;
        }
        if let Some(record) = self.0.get_mut(name) {
            (record.strikes, record.passes) = (0, 0);
        }
    }

    pub(crate) fn retain(&mut self, is_waiting: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| is_waiting(name));
    }
}
