//! Keeps an interval that always fails from blocking the queue. It is dropped only if others
//! succeed meanwhile, since otherwise the receiver may just be down.

use std::collections::HashMap;

/// After this many failures in a row, an interval is set aside so that others are tried first.
const STRIKES: u32 = 3;
/// A request is given up after this many rounds of being set aside while another succeeded.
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

    /// How many times to halve its requests, in case their size is why they fail.
    pub(crate) fn halvings(&self, name: &str) -> u32 {
        self.0.get(name).map_or(0, |it| it.halvings)
    }

    /// Counts a request that reached the receiver and failed. Returns whether to give it up.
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

    /// Notes that the receiver took some of this interval. Those that were set aside
    /// get another turn.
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
