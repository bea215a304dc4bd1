//! From a heap's sums to a profile with Go's four sample types.

use rootward_profile::{Merger, Profile, Times, ValueType};

use super::preload::is_library;
use crate::assemble::Assembler;
use crate::modes::total;
use crate::pipeline::Batch;
use crate::store::HeapTotals;
use crate::summary::hottest;
use crate::support::memory::LIMIT_REACHED;
use crate::{Heap, Summary};

const TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];
const ALLOCATED_BYTES: usize = 1;

/// With `is_probed`, each stack begins in the allocator.
pub(super) fn lay_out(
    mut totals: HeapTotals,
    batch: &Batch,
    is_probed: bool,
) -> (Profile, Summary) {
    let types = TYPES.map(|(name, unit)| ValueType::new(name, unit));
    let mut assembler = Assembler::new(types.into(), &batch.resolver);
    let (times, resolution) = totals.take_times();
    for (site, all) in totals.sites.iter().zip(times) {
        let (allocated, unfreed) = (site.allocated, site.unfreed);
        let values = [
            allocated.objects,
            allocated.bytes,
            unfreed.objects,
            unfreed.bytes,
        ];
        let times = Times {
            all,
            ..Times::default()
        };
        assembler.add_hits(&site.place, Vec::new(), site.samples, &values, &times);
    }
    let losses = [(LIMIT_REACHED, totals.unkept), batch.losses[0]];
    assembler.add_losses(losses, |lost| vec![lost.count, lost.total, 0, 0]);
    let (mut profile, mut summary) = assembler.finish(batch.warnings.clone());
    (profile.default_sample_type, profile.resolution) =
        (ALLOCATED_BYTES, profile.resolution.max(resolution));
    let profile = without_allocator(profile, is_probed);
    let sum = |column| total(&profile, column) as u64;
    summary.hottest = hottest(&profile, ALLOCATED_BYTES, 10);
    summary.heap = Some(Heap {
        allocated_objects: sum(0),
        allocated_bytes: sum(1),
        unfreed_objects: sum(2),
        unfreed_bytes: sum(3),
        unknown_bytes: totals.unknown_bytes,
        peak_bytes: totals.peak_bytes,
        peak_seconds: totals.peak_ns as f64 / 1e9,
        other_heaps: batch.resolver.runtimes.met_languages(),
        ..Heap::default()
    });
    (profile, summary)
}

/// Makes the caller of `malloc` or `new` each stack's leaf.
fn without_allocator(mut profile: Profile, is_probed: bool) -> Profile {
    let is_allocator = Vec::from_iter(profile.locations.iter().map(|location| {
        let module = location.module.map(|it| &profile.modules[it as usize]);
        let function = location
            .lines
            .last()
            .map(|it| &profile.functions[it.function as usize]);
        module.is_some_and(|it| is_library(&it.path))
            || function.is_some_and(|it| it.name.starts_with("operator new"))
    }));
    for sample in &mut profile.samples {
        let probed = usize::from(is_probed && sample.stack.len() > 1);
        sample.stack.drain(..probed);
        let leaves = sample
            .stack
            .iter()
            .take_while(|&&it| is_allocator[it as usize]);
        let leaves = leaves.count().min(sample.stack.len().saturating_sub(1));
        sample.stack.drain(..leaves);
    }
    Merger::new(&profile).finish()
}
