//! Turns waits into profile samples and, in wall-clock mode, adds each thread's running time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rootward_kernel::abi::{KEY_NO_WAKER, KEY_NONE, KEY_SHORT_WAIT, Thread, ThreadStack, Weight};
use rootward_kernel::event::Plan;
use rootward_profile::{Profile, Times, ValueType};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Assembler, Origin};
use crate::store::{Counted, Losses};
use crate::{Party, Wait, Waits};

const LONGEST_WAITS: usize = 10;
const FOR_A_CPU: &str = "[waiting for a CPU]";
const TIMER: &str = "[timer]";
const INTERRUPT: &str = "[interrupt]";
/// Kernel functions whose presence in a waker's stack shows that a timer caused the wake-up.
const TIMERS: [&str; 4] = [
    "hrtimer_interrupt",
    "hrtimer_wakeup",
    "call_timer_fn",
    "process_timeout",
];

/// The sample types of a wall-clock or off-CPU profile. The second is the profile's default.
pub(crate) fn sample_types(wall: bool) -> Vec<ValueType> {
    let (count, times): (_, &[_]) = match wall {
        true => ("events", &["wall", "blocked", "runnable", "running"]),
        false => ("waits", &["blocked", "runnable"]),
    };
    let times = times
        .iter()
        .map(|name| ValueType::new(*name, "nanoseconds"));
    [ValueType::new(count, "count")]
        .into_iter()
        .chain(times)
        .collect()
}

/// A thread, the name to show for it, and its stack's locations, leaf first.
type Side = (Thread, String, Vec<u32>);

/// A sleeper and its waker.
type Sides = (Side, Option<Side>);

/// The waits of a recording, as they are added to its profile.
#[derive(Default)]
pub(crate) struct WaitLayout {
    wall: bool,
    /// Whether the clock takes no samples in the kernel.
    is_user_only: bool,
    totals: Waits,
    distinct: FxHashMap<Sides, Weight>,
}

impl WaitLayout {
    pub(crate) fn add_all(
        assembler: &mut Assembler<'_>,
        events: &[Counted],
        losses: Losses,
        clock: Option<&Plan>,
    ) -> Self {
        let wall = clock.is_some();
        let mut layout = Self {
            wall,
            is_user_only: clock.is_some_and(|it| !it.samples_all_it_counts()),
            ..Self::default()
        };
        let mut threads = BTreeMap::<_, (Thread, u64, Vec<_>)>::new();
        for counted @ Counted { event, weight, .. } in events {
            let thread = event.place.thread;
            let (_, running_ns, samples) =
                threads
                    .entry((thread.pid, thread.tid))
                    .or_insert((thread, 0, Vec::new()));
            *running_ns += weight.running_ns;
            match event.waker.stack {
                KEY_NONE => samples.push(counted),
                _ => layout.add_wait(assembler, counted),
            }
        }
        if wall {
            for (thread, running_ns, samples) in threads.into_values() {
                layout.add_running(assembler, &thread, running_ns, &samples);
            }
        }
        assembler.add_losses(losses, |lost| {
            layout.values(lost.count, lost.total, lost.runnable_ns, lost.running_ns)
        });
        layout
    }

    /// The totals, and the longest waits with their frames' names.
    pub(crate) fn summarise(self, profile: &Profile) -> Waits {
        let distinct = by_interest(self.distinct);
        let party = |(thread, name, locations): Side| {
            let frames = locations
                .iter()
                .flat_map(|&location| profile.frames(location));
            let frames = frames.filter(|frame| !frame.inlined);
            let (kernel, user) =
                frames.partition(|frame| frame.kind == Some(rootward_profile::CodeKind::Kernel));
            let names = |frames: Vec<rootward_profile::DisplayFrame<'_>>| {
                frames
                    .into_iter()
                    .map(|f| f.name_with_line().into_owned())
                    .collect()
            };
            Party {
                thread: name,
                pid: thread.pid,
                tid: thread.tid,
                kernel_stack: names(kernel),
                user_stack: names(user),
            }
        };
        let longest = distinct
            .into_iter()
            .take(LONGEST_WAITS)
            .map(|((sleeper, waker), weight)| Wait {
                sleeper: party(sleeper),
                waker: waker.map(party),
                longest_seconds: seconds(weight.longest_ns),
                total_seconds: seconds(weight.total),
                count: weight.count,
            });
        Waits {
            longest: longest.collect(),
            ..self.totals
        }
    }

    fn add_wait(&mut self, assembler: &mut Assembler<'_>, counted: &Counted) {
        let Counted { event, weight, .. } = counted;
        let thread = event.place.thread;
        self.totals.blocked_seconds += seconds(weight.total);
        self.totals.runnable_seconds += seconds(weight.runnable_ns);
        let is_short = event.place.stack == KEY_SHORT_WAIT;
        let mut labels = Vec::new();
        let (sleeper, waker) = if is_short {
            self.totals.short_count += weight.count;
            self.totals.short_seconds +=
                seconds(weight.total + if self.wall { weight.runnable_ns } else { 0 });
            (vec![assembler.builder.marker("[short waits]")], None)
        } else {
            let sleeper = assembler.stack(&event.place, Origin::Hook);
            labels.clone_from(&sleeper.labels);
            let waker = (event.waker.stack != KEY_NO_WAKER).then(|| waker(assembler, &event.waker));
            assembler.tally(
                &sleeper,
                waker.as_ref().map(|(_, stack)| stack),
                weight.count,
            );
            (
                sleeper.locations,
                waker.map(|(name, stack)| (name, stack.locations)),
            )
        };

        let was_blocked = weight.total > 0 || waker.is_some() || !self.wall;
        let (blocked_count, runnable_count) = if was_blocked {
            (weight.count, 0)
        } else {
            (0, weight.count)
        };
        let (mut blocked, mut times) = (Vec::new(), counted.times.clone());
        if let Some((name, locations)) = &waker {
            // The thread that an interrupt came upon had no part in the wake-up.
            if [TIMER, INTERRUPT].contains(&name.as_str()) {
                times.all.iter_mut().for_each(|it| it.waker = 0);
            }
            blocked.push(assembler.builder.marker(name));
            blocked.extend(locations.iter().rev());
            blocked.push(assembler.builder.marker("--"));
        }
        blocked.extend(&sleeper);
        assembler.add_stack(
            &blocked,
            &thread,
            &labels,
            &self.values(blocked_count, weight.total, 0, 0),
            &times,
        );

        // Off-CPU mode calls a wait short by its blocked time alone. The wait for a CPU that
        // follows may still be long, so it does not go under `[short waits]`.
        let mut runnable = vec![assembler.builder.marker(FOR_A_CPU)];
        runnable.extend(sleeper.iter().filter(|_| self.wall || !is_short));
        assembler.add_stack(
            &runnable,
            &thread,
            &labels,
            &self.values(runnable_count, 0, weight.runnable_ns, 0),
            &counted.runnable,
        );

        if !is_short && weight.total > 0 {
            let waker = waker.map(|(name, locations)| (event.waker.thread, name, locations));
            let name = assembler.thread_name(&thread);
            *self
                .distinct
                .entry(((thread, name, sleeper), waker))
                .or_default() += *weight;
        }
    }

    /// Shares a thread's exact running time, from the scheduler, among its samples by their counts.
    fn add_running(
        &self,
        assembler: &mut Assembler<'_>,
        thread: &Thread,
        mut left_ns: u64,
        samples: &[&Counted],
    ) {
        let sampled_ns = samples.iter().map(|it| it.weight.total).sum();
        let unseen_ns = if self.is_user_only {
            left_ns.saturating_sub(sampled_ns)
        } else {
            0
        };
        left_ns -= unseen_ns;
        let mut samples_left: u64 = samples.iter().map(|it| it.weight.count).sum();
        for sample in samples {
            let (place, count) = (&sample.event.place, sample.weight.count);
            let part_ns =
                (u128::from(left_ns) * u128::from(count) / u128::from(samples_left.max(1))) as u64;
            assembler.add_samples(
                place,
                count,
                &self.values(count, 0, 0, part_ns),
                &sample.times,
            );
            (left_ns, samples_left) = (left_ns - part_ns, samples_left - count);
        }
        let rest = [
            ("[running between samples]", left_ns),
            ("[in the kernel, or between samples]", unseen_ns),
        ];
        for (name, time_ns) in rest.into_iter().filter(|it| it.1 > 0) {
            let (marker, values) = (
                assembler.builder.marker(name),
                self.values(0, 0, 0, time_ns),
            );
            assembler.add_stack(&[marker], thread, &[], &values, &Times::default());
        }
    }

    fn values(&self, count: u64, blocked: u64, runnable: u64, running: u64) -> Vec<u64> {
        match self.wall {
            true => vec![
                count,
                blocked + runnable + running,
                blocked,
                runnable,
                running,
            ],
            false => vec![count, blocked, runnable],
        }
    }
}

/// Sorts waits into groups, longest first within each: ordinary waits; idle ones, where a thread
/// spends nearly the whole recording in one stack; repeats of a listed stack, as in a thread pool;
/// very brief waits; and last, repeats that are idle.
fn by_interest(distinct: FxHashMap<Sides, Weight>) -> Vec<(Sides, Weight)> {
    let mut waits = Vec::from_iter(distinct);
    waits.sort_unstable_by_key(|(((thread, ..), _), it)| Reverse((it.longest_ns, thread.tid)));
    let (mut by_thread, mut by_place) = (FxHashMap::default(), FxHashMap::default());
    for (((thread, _, stack), _), weight) in &waits {
        *by_thread.entry(thread.tid).or_insert(0) += weight.total;
        *by_place.entry((thread.tid, stack)).or_insert(0) += weight.total;
    }
    let span_ns: u64 = by_thread.into_values().max().unwrap_or(0);
    let mut met = FxHashSet::default();
    let ranks = waits.iter().map(|(((thread, _, stack), _), weight)| {
        let is_idle = by_place[&(thread.tid, stack)] >= span_ns / 10 * 9;
        let is_brief = weight.longest_ns < span_ns / 100;
        let is_repeat = !met.insert(stack);
        (
            is_repeat && is_idle,
            is_brief && !is_idle,
            is_repeat,
            is_idle,
        )
    });
    let mut ranked = Vec::from_iter(Vec::from_iter(ranks).into_iter().zip(waits));
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, wait)| wait).collect()
}

/// A waker's name and stack.
fn waker(assembler: &mut Assembler<'_>, place: &ThreadStack) -> (String, super::Resolved) {
    let stack = assembler.stack(place, Origin::Waker);
    let name = if place.thread != Thread::default() && !stack.is_interrupt {
        assembler.thread_name(&place.thread)
    } else if assembler.has_kernel_function(place.stack, &TIMERS) {
        TIMER.into()
    } else {
        INTERRUPT.into()
    };
    (name, stack)
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}
