//! Rebuilds each call's path from probe hits. A hit continues a call only if it is the next probe
//! in the code, at a stack depth that the call can have reached. Any other hit belongs to a deeper
//! callee or a signal handler, or shows a gap in the path.

use std::collections::VecDeque;

use rootward_kernel::branches::abi::{AFTER_RETURN, BranchHit};
use rootward_kernel::is_kernel_address;
use rootward_profile::BranchKind;
use rustc_hash::FxHashMap;

use super::Gap;
use super::paths::{Paths, Step, foreign};
use super::plan::Plan;
use super::site::{Site, Target};
use crate::arch::branches::stack_growth;

/// A call is taken to push this much. Where it pushes nothing, a frameless site's stack pointer is
/// lowered by it, so that a callee always lies deeper than its caller.
const PUSHED_BY_CALL: u64 = 8;
const MOST_STEPS: usize = 1024;
/// Calls that are followed at once, over all threads.
const MOST_CALLS: usize = 16_384;
/// The most consecutive branches that are inferred because they could not be probed.
const MOST_INFERRED: usize = 16;

pub(super) struct Follower<'a> {
    plan: &'a Plan,
    /// Whether a kretprobe reports each return, and so gives the value even after a tail call.
    hears_returns: bool,
    /// The traced function's open calls in each thread, goroutine or interrupt, outermost first.
    strands: FxHashMap<u64, Vec<Call<'a>>>,
    open_calls: usize,
    breaks: u64,
}

impl<'a> Follower<'a> {
    pub(super) fn new(plan: &'a Plan, hears_returns: bool) -> Self {
        Self {
            plan,
            hears_returns,
            strands: FxHashMap::default(),
            open_calls: 0,
            breaks: 0,
        }
    }

    pub(super) fn hear(&mut self, hit: &BranchHit, paths: &mut Paths) {
        if hit.breaks > self.breaks {
            paths.missed += self.open_calls as u64;
            (self.breaks, self.open_calls) = (hit.breaks, 0);
            self.strands.clear();
        }
        let mut calls = self.strands.remove(&hit.strand).unwrap_or_default();
        let others = self.open_calls - calls.len();
        match self.plan.sites.get(hit.site as usize) {
            Some(site) => {
                let sp = hit
                    .sp
                    .wrapping_sub(PUSHED_BY_CALL * u64::from(site.is_frameless));
                self.hear_site(site, &BranchHit { sp, ..*hit }, &mut calls, others, paths);
            }
            None if hit.site == AFTER_RETURN => {
                if let Some(mut call) = calls.pop_if(|call| below(call.entry_sp, hit.sp) < 0) {
                    if call.left_with.is_none() {
                        call.gap(Gap::Unprobed);
                    }
                    let stack = call.left_with.filter(|&key| key != 0).unwrap_or(hit.stack);
                    paths.add(call.history(), Some(hit.value), stack);
                }
            }
            None => {}
        }
        self.open_calls = others + calls.len();
        if !calls.is_empty() {
            self.strands.insert(hit.strand, calls);
        }
    }

    /// How many calls have not been seen to end.
    pub(super) fn open_calls(&self) -> usize {
        self.open_calls
    }

    fn hear_site(
        &self,
        site: &'a Site,
        hit: &BranchHit,
        calls: &mut Vec<Call<'a>>,
        others: usize,
        paths: &mut Paths,
    ) {
        let plan = self.plan;
        // A hit on the entry at the same depth is a new call, so the earlier call has ended, unless
        // a loop in that call leads back to the entry.
        let is_over = |call: &mut Call| match below(call.entry_sp, hit.sp) {
            0 => site.is_entry && !call.ahead(plan).leads_to(site),
            depth => depth < 0,
        };
        while calls.pop_if(is_over).is_some() {
            paths.unfinished += 1;
        }
        if site.is_entry && calls.last().is_none_or(|call| call.entry_sp != hit.sp) {
            match others + calls.len() < MOST_CALLS {
                true => calls.push(Call::new(site, hit)),
                false => paths.missed += 1,
            }
        }
        // Calls further out are more than `plan.depth` frames up, so they do not follow this hit.
        for index in (calls.len().saturating_sub(plan.depth as usize + 1)..calls.len()).rev() {
            match calls[index].hear(plan, site, hit) {
                Outcome::GoesOn => {}
                Outcome::Left if self.hears_returns => calls[index].left_with = Some(hit.stack),
                Outcome::Left => paths.add(calls.remove(index).history(), None, hit.stack),
                Outcome::Returned => {
                    paths.add(calls.remove(index).history(), Some(hit.value), hit.stack);
                }
                Outcome::Vanished => {
                    calls.remove(index);
                    paths.unfinished += 1;
                }
            }
        }
    }
}

/// How far `sp` lies below `mark`. A goroutine's stack pointers are relative to the top of its
/// stack, so the subtraction must wrap.
fn below(mark: u64, sp: u64) -> i64 {
    mark.wrapping_sub(sp) as i64
}

enum Outcome {
    GoesOn,
    Returned,
    /// The call left by a tail call to code without probes.
    Left,
    /// The call's frame is gone though it did not return, as after an exception.
    Vanished,
}

/// What lies between a call's last hit and its next.
struct Ahead<'a> {
    /// Direct jumps and calls without probes, which can go only one way.
    inferred: Vec<&'a Site>,
    /// The next site with a probe, if that is known.
    site: Option<&'a Site>,
    growth: u64,
}

impl Ahead<'_> {
    fn leads_to(&self, site: &Site) -> bool {
        self.site.is_some_and(|next| std::ptr::eq(next, site))
    }
}

/// One call of the traced function.
struct Call<'a> {
    entry_sp: u64,
    /// The callees being followed: each one's stack pointer at entry, and the call that made it.
    callees: Vec<(u64, &'a Site)>,
    /// The address at which execution continues, and the stack pointer there.
    at: (u64, u64),
    /// The start of the function or cold part that it is in.
    part: u64,
    /// Whether it is waiting for the return of a callee that is not followed.
    is_away: bool,
    /// The key of the stack at the tail call by which it left.
    left_with: Option<u64>,
    steps: VecDeque<Step>,
    is_cut: bool,
}

impl<'a> Call<'a> {
    fn new(entry: &Site, hit: &BranchHit) -> Self {
        Self {
            entry_sp: hit.sp,
            callees: Vec::new(),
            at: (entry.address(), hit.sp),
            part: entry.part.start,
            is_away: false,
            left_with: None,
            steps: VecDeque::new(),
            is_cut: false,
        }
    }

    fn history(self) -> Vec<Step> {
        let cut = self.is_cut.then(|| Step::gap(0, Gap::Earlier));
        cut.into_iter().chain(self.steps).collect()
    }

    fn ahead(&self, plan: &'a Plan) -> Ahead<'a> {
        let (mut address, mut inferred, mut growth) = (self.at.0, Vec::new(), 0u64);
        let site = loop {
            let Some((site, more)) = plan.site_after(address) else {
                break None;
            };
            growth = growth.saturating_add(more);
            address = match site.target {
                _ if site.probe.is_some() => break Some(site),
                _ if inferred.len() == MOST_INFERRED || site.is_conditional() => break None,
                _ if site.is_call() => site.next(),
                Target::Direct(target) => target,
                _ => break None,
            };
            inferred.push(site);
        };
        Ahead {
            inferred,
            site,
            growth,
        }
    }

    fn hear(&mut self, plan: &'a Plan, site: &'a Site, hit: &BranchHit) -> Outcome {
        if self.left_with.is_some() {
            return Outcome::GoesOn;
        }
        let (ahead, depth) = (self.ahead(plan), below(self.at.1, hit.sp));
        if ahead.leads_to(site) && depth.max(0) as u64 <= ahead.growth {
            ahead.inferred.into_iter().for_each(|site| self.infer(site));
        } else if depth > 0 && (ahead.site.is_some() || site.part.start != self.part) {
            // The hit comes from a callee that is not followed, or from a signal handler.
            return Outcome::GoesOn;
        } else {
            let frames = self.callees.len();
            self.callees.retain(|&(sp, _)| below(sp, hit.sp) >= 0);
            if self.callees.is_empty() && !site.is_outermost {
                return Outcome::Vanished;
            }
            // A call that never returns may end its function, and then no site follows it.
            let could_go_on = ahead.site.is_some() || plan.site_after(self.at.0).is_none();
            let was_unwound = self.is_away && (could_go_on || self.callees.len() < frames);
            self.gap(if was_unwound {
                Gap::Unwound
            } else {
                Gap::Unprobed
            });
        }
        (self.part, self.is_away) = (site.part.start, false);
        self.pass(plan, site, hit)
    }

    fn pass(&mut self, plan: &Plan, site: &'a Site, hit: &BranchHit) -> Outcome {
        if !site.is_taken(hit) {
            // The entry probe may sit on a push, which moves the stack pointer after the hit.
            let pushed = stack_growth(&site.instruction).min(1 << 40);
            let pushed = pushed.saturating_sub(PUSHED_BY_CALL * u64::from(site.is_frameless));
            self.at = (site.next(), hit.sp.wrapping_sub(pushed));
            return Outcome::GoesOn;
        }
        if site.kind == BranchKind::Return {
            let caller = self.callees.last().map(|(_, call)| call.next());
            self.branch(site, caller.unwrap_or(0));
            return match self.resume_caller() {
                true => Outcome::GoesOn,
                false if hit.sp == self.entry_sp => Outcome::Returned,
                false => Outcome::Vanished,
            };
        }
        let target = match site.target {
            Target::Direct(address) => address,
            _ if plan.covers(hit.target) || site.part.contains(&hit.target) => hit.target,
            _ if is_kernel_address(site.address()) => hit.target,
            _ => foreign(hit.target_frame),
        };
        self.branch(site, target);
        if !site.is_call() {
            return self.jump(plan, site, target, hit.sp);
        }
        if self.callees.len() < plan.depth.into() && plan.covers(target) {
            self.at = (target, hit.sp.wrapping_sub(PUSHED_BY_CALL));
            self.callees.push((self.at.1, site));
        } else {
            self.skip_callee();
            (self.at, self.is_away) = ((site.next(), hit.sp), true);
        }
        Outcome::GoesOn
    }

    fn jump(&mut self, plan: &Plan, site: &Site, target: u64, sp: u64) -> Outcome {
        let (frame, is_probed) = match self.callees.last() {
            Some(&(frame, _)) => (frame, plan.covers(target)),
            None => (self.entry_sp, plan.is_outermost(target)),
        };
        self.at = (if is_probed { target } else { 0 }, sp);
        if is_probed || sp != frame || site.part.contains(&target) {
            return Outcome::GoesOn;
        }
        self.gap(Gap::NotFollowed);
        self.is_away = true;
        match self.resume_caller() {
            true => Outcome::GoesOn,
            false => Outcome::Left,
        }
    }

    /// Ends the innermost callee, if there is one.
    fn resume_caller(&mut self) -> bool {
        let Some((sp, call)) = self.callees.pop() else {
            return false;
        };
        (self.at, self.part) = (
            (call.next(), sp.wrapping_add(PUSHED_BY_CALL)),
            call.part.start,
        );
        true
    }

    fn infer(&mut self, site: &Site) {
        match site.target {
            Target::Direct(target) => self.branch(site, target),
            _ => self.branch(site, 0),
        }
        if site.is_call() {
            self.skip_callee();
        }
    }

    fn skip_callee(&mut self) {
        self.push(Step::gap(self.callees.len() + 1, Gap::NotFollowed));
    }

    fn branch(&mut self, site: &Site, to: u64) {
        self.push(Step::branch(self.callees.len(), site, to));
    }

    fn gap(&mut self, gap: Gap) {
        self.push(Step::gap(self.callees.len(), gap));
    }

    fn push(&mut self, step: Step) {
        if self.steps.len() == MOST_STEPS {
            self.is_cut = self.steps.pop_front().is_some();
        }
        self.steps.push_back(step);
    }
}
