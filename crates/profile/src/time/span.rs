//! Keeps a span of a profile's time.

use std::time::Duration;

use super::{Occurrence, Times, microseconds, part_of};
use crate::{Error, Merger, Profile};

impl Profile {
    /// The part between these times, counted from its start. Parts that meet add up to the whole.
    /// A stack that has no times, such as `[lost: …]`, keeps weight in proportion to the span.
    ///
    /// What a heap has in use is what was live at `to`. Without that, it is what was never freed.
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
        let columns = Vec::from_iter(
            (0..self.sample_types.len()).map(|it| (self.is_count(it), self.is_in_use(it))),
        );
        let is_heap = columns.iter().any(|it| it.1);
        for sample in &mut self.samples {
            for (value, &(is_count, is_in_use)) in sample.values.iter_mut().zip(&columns) {
                let (times, measure) = (&sample.times, sample.times.measure(is_count));
                let (ends, whole) = match times.total(measure) {
                    0 => (
                        span.map(|at| at.clamp(0, length_us) as u128),
                        length_us as u128,
                    ),
                    whole => (span.map(|at| times.total_before(at, measure)), whole),
                };
                *value = match is_in_use {
                    true if to.is_none() => *value,
                    true if is_count => times.live_before(span[1]).count.into(),
                    true => times.live_before(span[1]).amount,
                    false => part_of(*value, ends[1], whole) - part_of(*value, ends[0], whole),
                };
            }
            let carried = sample.times.live_before(span[0]);
            sample.times.all.retain_mut(|it| it.clip(span));
            sample
                .times
                .all
                .splice(..0, (is_heap && carried.amount > 0).then_some(carried));
            // Branch records are summed over the whole recording.
            sample.branches.clear();
        }
        self.samples.retain(|it| {
            it.values.iter().any(|&value| value != 0) || is_heap && !it.times.all.is_empty()
        });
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
    /// The blocks that were live just before a time, as one occurrence then.
    fn live_before(&self, time_us: i64) -> Occurrence {
        let (mut count, mut amount) = (0_i64, 0_i64);
        for it in self.all.iter().filter(|it| it.start_us < time_us) {
            count += it.amount.signum() * i64::from(it.count);
            amount = amount.saturating_add(it.amount);
        }
        Occurrence {
            start_us: time_us.saturating_sub(1),
            count: count.clamp(0, u32::MAX.into()) as u32,
            amount: amount.max(0),
            ..Occurrence::default()
        }
    }

    fn total_before(&self, time_us: i64, measure: fn(&Occurrence) -> u64) -> u128 {
        let size = |it: &Occurrence| match it.length_us {
            _ if it.start_us >= time_us => 0,
            0 => measure(it),
            _ => measure(it).min(time_us.abs_diff(it.start_us)),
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
