//! Makes a profile and its summary of what a recording has gathered.

use std::time::{Duration, SystemTime};

use rootward_kernel::abi::{Event, Weight};
use rootward_kernel::event::Plan;
use rootward_profile::{self as model, ValueType};

use crate::assemble::{Assembler, waits::WaitLayout};
use crate::engine::Harvest;
use crate::sampling::Account;
use crate::weights::Losses;
use crate::{Mode, Profile, Recorder, Summary, assemble, lock};

pub(super) fn describe(
    recorder: &Recorder,
    sampled: Option<Account>,
    mut harvest: Harvest,
    title: &str,
    (start, duration): (SystemTime, Duration),
) -> (Profile, Summary) {
    harvest
        .events
        .sort_unstable_by_key(|(event, _)| (event.place.thread.tid, event.place.stack));
    let (census, catalog) = (harvest.census.take(), lock(&harvest.namer).catalog.clone());
    let plan = sampled.as_ref().map(|account| &account.plan);
    let overhead = std::mem::take(&mut harvest.overhead);
    let (mut profile, mut summary) = lay_out(recorder, plan, harvest);
    summary.overhead = overhead;
    summary.weigh_overhead();
    if let Some(account) = &sampled {
        account.add_to(&mut summary);
    }
    if let Some(census) = census {
        for labels in &mut profile.label_sets {
            lock(&census).label(labels);
        }
        let used = catalog.used();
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
    summary.event = recorder.describe(plan);
    summary.paging_in = recorder.describe_paging().into();
    summary.seconds = duration.as_secs_f64();
    profile.start = Some(start);
    profile.duration = duration;
    profile.notes = summary.notes();
    (Profile(profile), summary)
}

fn lay_out(
    recorder: &Recorder,
    plan: Option<&Plan>,
    harvest: Harvest,
) -> (model::Profile, Summary) {
    let counted = plan.filter(|plan| !plan.is_clock);
    let periods = match counted {
        Some(plan) => ValueType::new(&plan.name, "count"),
        None => ValueType::new("cpu", "nanoseconds"),
    };
    let wall = recorder.mode == Mode::Wall;
    let types = match recorder.mode {
        Mode::Cpu => vec![ValueType::new("samples", "count"), periods.clone()],
        Mode::OffCpu | Mode::Wall => assemble::waits::sample_types(wall),
        Mode::Trace(_) => vec![ValueType::new("hits", "count")],
    };
    let running = types
        .iter()
        .position(|measure| ["cpu", "running"].contains(&measure.name.as_str()));
    let mut namer = lock(&harvest.namer);
    let mut assembler = Assembler::new(types, &harvest.stacks, &mut namer);
    let waits = add_events(
        &mut assembler,
        &recorder.mode,
        &harvest.events,
        harvest.losses,
    );
    let (mut profile, mut summary) = assembler.finish(harvest.warnings);

    profile.default_sample_type = (waits.is_some() || counted.is_some()).into();
    let period = plan.filter(|_| !wall).and_then(Plan::period);
    profile.period = period.map(|period| (periods, period as i64));
    summary.waits = waits.map(|waits| waits.summarise(&profile));
    let total = |measure: usize| {
        profile
            .samples
            .iter()
            .map(|sample| sample.values[measure])
            .sum::<i64>()
    };
    summary.cpu_seconds = running.map(|measure| total(measure) as f64 / 1e9);
    if counted.is_some() {
        summary.sampling.get_or_insert_default().occurrences = Some(total(1) as u64);
    }
    let measure = running.filter(|_| !wall);
    summary.hottest =
        crate::profile::hottest(&profile, measure.unwrap_or(profile.default_sample_type), 10);
    (profile, summary)
}

fn add_events(
    assembler: &mut Assembler<'_>,
    mode: &Mode,
    events: &[(Event, Weight)],
    losses: Losses,
) -> Option<WaitLayout> {
    match mode {
        Mode::OffCpu | Mode::Wall => {
            return Some(WaitLayout::add_all(
                assembler,
                events,
                losses,
                *mode == Mode::Wall,
            ));
        }
        Mode::Cpu => {
            for (event, weight) in events {
                assembler.add_samples(&event.place, weight.count, &[weight.count, weight.total]);
            }
            assembler.add_losses(losses, |lost| vec![lost.count, lost.total]);
        }
        Mode::Trace(_) => {
            for (event, weight) in events {
                assembler.add_hits(&event.place, weight.count, &[weight.count]);
            }
            assembler.add_losses(losses, |lost| vec![lost.count]);
        }
    }
    None
}
