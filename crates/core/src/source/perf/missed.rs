//! Samples whose capture failed. A later one of the same thread stands for them.

use rootward_kernel::abi::Weight;

use super::records::Sample;

/// After this many in a row, a sample is walked without its capture, and so is probably cut.
const MOST_MISSES: u32 = 31;

#[derive(Default)]
struct Carried {
    weight: Weight,
    count: u32,
    last: Option<Box<Sample>>,
}

impl Carried {
    fn take(&mut self) -> Option<(Box<Sample>, Weight)> {
        let Self { weight, last, .. } = std::mem::take(self);
        Some((last?, weight))
    }
}

/// One thread's.
#[derive(Default)]
pub(super) struct Missed {
    /// The scheduler did not stop the thread in time, which does not depend on its stack.
    unstopped: Carried,
    /// The thread ran again before its capture ended. That befalls long captures, so only one of
    /// about their size may stand for them.
    overtaken: Carried,
}

impl Missed {
    /// The sample to count now, if any, and its weight.
    pub(super) fn pass(&mut self, sample: Box<Sample>) -> Option<(Box<Sample>, Weight)> {
        let mut weight = sample.weight();
        if sample.lacks_capture {
            let carried = match sample.captured_bytes {
                0 => &mut self.unstopped,
                _ => &mut self.overtaken,
            };
            carried.weight += weight;
            (carried.count, carried.last) = (carried.count + 1, Some(sample));
            return (carried.count > MOST_MISSES).then(|| carried.take())?;
        }
        weight += std::mem::take(&mut self.unstopped).weight;
        let overtaken = self.overtaken.last.as_ref();
        if overtaken.is_some_and(|it| 2 * sample.captured_bytes >= it.captured_bytes) {
            weight += std::mem::take(&mut self.overtaken).weight;
        }
        Some((sample, weight))
    }

    /// What is left when no later sample will come.
    pub(super) fn finish(mut self) -> impl Iterator<Item = (Box<Sample>, Weight)> {
        self.unstopped
            .take()
            .into_iter()
            .chain(self.overtaken.take())
    }
}
