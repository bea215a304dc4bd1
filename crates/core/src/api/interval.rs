//! Turns one batch of events into a profile and its summary.

use std::time::{Duration, SystemTime};

use super::Options;
use super::backend::Stats;
use crate::modes::Mode;
use crate::pipeline::Batch;
use crate::{Profile, Summary, lock};

pub(super) struct Interval {
    pub(super) start: SystemTime,
    /// The same moment, by `CLOCK_MONOTONIC`.
    pub(super) start_ns: u64,
    pub(super) duration: Duration,
}

pub(super) fn describe(
    options: &Options,
    mode: &dyn Mode,
    stats: &Stats,
    mut batch: Batch,
    title: &str,
    Interval {
        start,
        start_ns,
        duration,
    }: Interval,
) -> (Profile, Summary) {
    batch
        .events
        .sort_unstable_by_key(|it| (it.event.place.thread.tid, it.event.place.stack));
    let (mut profile, mut summary) = mode.lay_out(&batch, stats.plan(mode));
    summary.overhead = batch.overhead;
    summary.weigh_overhead();
    stats.add_to(&mut summary, mode);
    summary.paging_in = match stats {
        Stats::Bpf(_) => options.describe_paging().into(),
        Stats::Perf(_) => "off".into(),
    };
    if let Some(process_labels) = batch.process_labels {
        for labels in &mut profile.label_sets {
            lock(&process_labels).label(labels);
        }
        let used = lock(&batch.resolver.symbolizer).catalog.used();
        let sampled = used.iter().filter(|file| file.rules_in_use().is_some());
        summary.head_tail_hashes = Vec::from_iter(sampled.filter_map(|file| {
            let name = (
                file.path.to_string_lossy().into(),
                file.identity.as_ref()?.to_string(),
            );
            Some((name, file.intact()?.head_tail_hash()?))
        }));
    }
    summary.target = title.into();
    summary.seconds = duration.as_secs_f64();
    profile.start = Some(start);
    profile.duration = duration;
    profile.processes = batch.processes;
    profile.resolution = profile.resolution.max(batch.resolution);
    profile.shift_times(-((start_ns / 1000) as i64));
    if let Some(heap) = &mut summary.heap {
        // Just after the peak, so that a span which ends at this time holds it.
        let peak_us = ((heap.peak_seconds * 1e6) as u64 + 2).saturating_sub(start_ns / 1000);
        heap.peak_seconds = peak_us as f64 / 1e6;
    }
    if !options.keeps_times() {
        profile.forget_times();
    }
    profile.notes = summary.notes();
    (Profile(profile), summary)
}
