//! Counts the events of several slices, and how many had truncated or lost stacks.

use std::collections::BTreeMap;

use rootward::{Reason, Summary};

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) events: u64,
    /// The events with truncated stacks, by reason.
    pub(crate) cut: BTreeMap<String, u64>,
    pub(crate) lost: BTreeMap<String, u64>,
}

impl Tally {
    pub(crate) fn add(&mut self, summary: &Summary) {
        self.events += summary.events;
        for (sums, reasons) in [
            (&mut self.cut, &summary.cut),
            (&mut self.lost, &summary.lost),
        ] {
            for Reason { reason, count, .. } in reasons {
                *sums.entry(reason.clone()).or_default() += count;
            }
        }
    }

    /// The profile's notes on stack quality, in the form that `record` writes. Empty
    /// with no events.
    pub(crate) fn notes(&self) -> Vec<(String, String)> {
        if self.events == 0 {
            return Vec::new();
        }
        let percent = |count: u64| format!("{:.2}%", 100.0 * count as f64 / self.events as f64);
        let broken = self.cut.values().chain(self.lost.values()).sum();
        let whole = percent(self.events.saturating_sub(broken));
        let mut notes = vec![("whole stacks".into(), whole)];
        for (key, counts) in [("cut", &self.cut), ("lost", &self.lost)] {
            for (reason, &count) in counts {
                notes.push((key.into(), format!("{} {reason}", percent(count))));
            }
        }
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_give_each_reason_with_its_share() {
        assert_eq!(Tally::default().notes(), []);
        let tally = Tally {
            events: 200,
            cut: [("too deep".into(), 50)].into(),
            lost: [("ring buffer full".into(), 1)].into(),
        };
        let lines = (tally.notes().into_iter()).map(|(key, text)| format!("{key}: {text}"));
        assert_eq!(
            Vec::from_iter(lines),
            [
                "whole stacks: 74.50%",
                "cut: 25.00% too deep",
                "lost: 0.50% ring buffer full"
            ]
        );
    }
}
