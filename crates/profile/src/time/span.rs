//! Keeps a span of a profile's time.

use std::time::Duration;

use super::{Occurrence, Times, microseconds, part_of};
use crate::{Error, Merger, Profile};

impl Profile {
    /// The part between these times, counted from its start. Parts that meet add up to the whole.
    /// A stack that has no times, such as `[lost: …]`, keeps weight in proportion to the span.
    pub fn during(mut self, from: Option<Duration>, to: Option<Duration>) -> Result<Self, Error> {
        if !self.has_times() && !self.samples.is_empty() {
            return Err(Error::NoTimes);
        }
        let (begin, end) = (from.unwrap_or_default(), to.unwrap_or(Duration::MAX));
        if begin >= self.duration {
            return Err(Error::PastTheEnd(self.duration));
        }
        // The last samples may be stamped just after the end.
        let to = to.filter(|&to| to < self.duration);
        let from = from.filter(|from| !from.is_zero());
        let span = [
            from.map_or(i64::MIN, microseconds),
            to.map_or(i64::MAX, microseconds),
        ];
        let length_us = microseconds(self.duration);
        for sample in &mut self.samples {
            let (ends, whole) = match sample.times.all.is_empty() {
                true => (
                    span.map(|at| at.clamp(0, length_us) as u128),
                    length_us as u128,
                ),
                false => (
                    span.map(|at| sample.times.size_before(at)),
                    sample.times.size(),
                ),
            };
            for value in &mut sample.values {
                *value = part_of(*value, ends[1], whole) - part_of(*value, ends[0], whole);
            }
            sample.times.all.retain_mut(|it| it.clip(span));
            // Branch records are summed over the whole recording.
            sample.branches.clear();
        }
        self.samples
            .retain(|it| it.values.iter().any(|&value| value != 0));
        self.processes.retain_mut(|it| {
            it.start_us.take_if(|start| *start < span[0]);
            it.end_us.take_if(|end| *end > span[1]);
            it.start_us.is_none_or(|start| start < span[1])
                && it.end_us.is_none_or(|end| end >= span[0])
        });
        self.shift_times(-microseconds(begin));
        self.start = self.start.and_then(|start| start.checked_add(begin));
        self.duration = end.min(self.duration).saturating_sub(begin);
        Ok(Merger::new(&self).finish())
    }
}

impl Times {
    fn size_before(&self, time_us: i64) -> u128 {
        let size = |it: &Occurrence| match it.length_us {
            _ if it.start_us >= time_us => 0,
            0 => it.size(),
            length => length.min(time_us.abs_diff(it.start_us)),
        };
        self.all.iter().map(|it| u128::from(size(it))).sum()
    }
}

impl Occurrence {
    /// Returns whether any of it is left.
    fn clip(&mut self, [from, to]: [i64; 2]) -> bool {
        if self.length_us == 0 {
            return (from..to).contains(&self.start_us);
        }
        let (start, end) = (self.start_us.max(from), self.end_us().min(to));
        if end < self.end_us() {
            self.waker = 0;
        }
        (self.start_us, self.length_us) = (start, end.abs_diff(start));
        start < end
    }
}
