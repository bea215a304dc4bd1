//! Charges a wait to the program's own function, since every wait ends in the scheduler.

use super::names::Names;
use crate::{CodeKind, DisplayFrame, Profile, Ranked, Sample, Weight};

/// The sample types for time spent waiting: ours, perf's, and Go's (block and mutex profiles).
const WAITING: [&str; 3] = ["blocked", "offcpu-time", "delay"];
const SCHEDULER: [&str; 4] = [
    "__schedule",
    "schedule",
    "finish_task_switch",
    "context_switch",
];

/// What sort of code a frame is. A wait is charged to the sort that comes first here.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Own,
    System,
    Kernel,
    Scheduler,
    Marker,
}

impl Profile {
    /// Whether a sample type is time spent waiting.
    pub fn is_waiting(&self, sample_type: usize) -> bool {
        WAITING.contains(&self.sample_types[sample_type].name.as_str())
    }

    /// As [`Profile::ranked`], but charges a wait to the innermost function outside the kernel and
    /// the system's libraries. `None` if this sample type holds no waits.
    pub fn ranked_by_waiter(
        &self,
        sample_type: usize,
        rank: &dyn Fn(Weight, Weight) -> [f64; 2],
    ) -> Option<Vec<Ranked<'_>>> {
        let names = Names::new(self);
        let left_out = self.waiter_depths(sample_type, &names)?;
        Some(self.ranked_above(names, sample_type, rank, &left_out))
    }

    /// By sample, how many of its functions lie inside the one that it is charged to.
    pub(super) fn waiter_depths(&self, sample_type: usize, names: &Names) -> Option<Vec<usize>> {
        let is_all_waits = self.is_waiting(sample_type) || self.is_folded_off_cpu();
        let is_wall = self.sample_types[sample_type].name == "wall";
        let blocked = (0..self.sample_types.len()).find(|&at| is_wall && self.is_waiting(at));
        if !is_all_waits && blocked.is_none() {
            return None;
        }
        let mut roles = vec![Role::Marker; names.all.len()];
        for location in 0..self.locations.len() as u32 {
            for (frame, &name) in self.frames(location).zip(names.at(location)) {
                roles[name as usize] = roles[name as usize].min(role(&frame));
            }
        }
        let left_out = |sample: &Sample| {
            let roles = || names.of(sample).map(|name| roles[name as usize]);
            let is_wait = is_all_waits || blocked.is_some_and(|at| sample.values[at] != 0);
            // A marker at the leaf, such as `[short waits]`, is all that is known.
            if !is_wait || roles().next() == Some(Role::Marker) {
                return 0;
            }
            let best = roles().enumerate().min_by_key(|&(_, role)| role);
            best.map_or(0, |(depth, _)| depth)
        };
        Some(self.samples.iter().map(left_out).collect())
    }

    /// Guesses whether folded stacks are off-CPU time, which the format cannot say: in that case
    /// every stack ends in the scheduler.
    fn is_folded_off_cpu(&self) -> bool {
        let leaves = self.samples.iter().filter_map(|sample| {
            let mut stack = sample.stack.iter().copied();
            let divider = stack.clone().rposition(|at| self.is_waker_divider(at));
            let leaf = stack.nth(divider.map_or(0, |at| at + 1))?;
            Some(role(&self.frames(leaf).next()?)).filter(|&role| role != Role::Marker)
        });
        let mut leaves = leaves.peekable();
        self.is_flat() && leaves.peek().is_some() && leaves.all(|role| role == Role::Scheduler)
    }
}

fn role(frame: &DisplayFrame) -> Role {
    match frame.kind {
        None => Role::Marker,
        Some(CodeKind::Kernel) => {
            let name = frame.name.split('.').next().unwrap_or_default();
            match SCHEDULER.contains(&name) || name.starts_with("schedule_") {
                true => Role::Scheduler,
                false => Role::Kernel,
            }
        }
        _ if frame.is_system_code() => Role::System,
        _ => Role::Own,
    }
}
