//! Tells a thread that its sample's own interrupt has preempted from one that ran on first.

/// Even an emulator stops a thread this soon after its sample.
const SLOWEST_NS: u64 = 200_000;
/// The interrupt takes longer the more it copies, so copies are classed by this many bytes.
const CLASS_BYTES: usize = 8 << 10;

/// The times on one CPU from a sample to its thread's leaving the CPU.
#[derive(Default)]
pub(super) struct Stops {
    /// For each class, about the median and the least. Both are 0 at first.
    by_class: [(u64, u64); 8],
}

impl Stops {
    pub(super) fn is_at_once(&mut self, delay_ns: u64, copied_bytes: usize) -> bool {
        let class = (copied_bytes / CLASS_BYTES).min(self.by_class.len() - 1);
        let (usual, least) = &mut self.by_class[class];
        if *usual == 0 {
            (*usual, *least) = (delay_ns, SLOWEST_NS);
        }
        *least = delay_ns.min(*least);
        *usual = match delay_ns < *usual {
            true => *usual - *usual / 16,
            false => *usual + *usual / 16,
        };
        // Where the scheduler always lets threads run on, the median is no measure of an interrupt.
        *usual = (*usual).min(4 * *least);
        delay_ns <= *usual + *usual / 5
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_copy_is_no_delay_and_a_time_slice_is() {
        let mut stops = Stops::default();
        for _ in 0..100 {
            assert!(stops.is_at_once(12_000, 2000) && stops.is_at_once(19_000, 64_000));
        }
        assert!(!stops.is_at_once(19_000, 2000));
        assert!((0..100).all(|_| !stops.is_at_once(700_000, 64_000)));
    }
}
