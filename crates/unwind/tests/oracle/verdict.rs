//! Judges the walker against the shadow stack.

use std::collections::HashMap;
use std::fmt;

use nix::unistd::Pid;
use rootward_unwind::{Ending, Frame, Stack, Walker};

use super::arch::{self, cursor};
use super::shadow::Instruction;
use super::stepper::{Moment, Run, step_through};
use super::target::Files;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    /// Every frame, and the root.
    Right,
    /// The innermost frames, and a reason for the rest.
    Cut,
    /// A false frame, or a false root.
    Wrong,
}

impl Verdict {
    pub fn of(stack: &Stack, truth: &[Frame]) -> Self {
        match stack.ending {
            Ending::Whole if stack.frames == truth => Self::Right,
            Ending::Whole => Self::Wrong,
            _ if truth.starts_with(&stack.frames) => Self::Cut,
            _ => Self::Wrong,
        }
    }
}

pub fn true_frames(moment: &Moment<'_>) -> Vec<Frame> {
    let places = std::iter::once(arch::pc(moment.registers)).chain(moment.shadow.places());
    places.map(|place| moment.target.frame(place)).collect()
}

const FAULTS_SHOWN: usize = 12;

/// The verdicts on one run.
#[derive(Default)]
pub struct Tally {
    pub right: u64,
    /// Of those, how many showed the stack that a `longjmp` or its like was about to resume.
    pub in_transit: u64,
    pub cut: u64,
    pub wrong: u64,
    /// How often each frame was the last true one, and in what way.
    pub faults: Vec<(u64, String)>,
}

impl Tally {
    pub fn steps(&self) -> u64 {
        self.right + self.cut + self.wrong
    }

    pub fn percent_right(&self) -> f64 {
        100.0 * self.right as f64 / self.steps() as f64
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let share = self.percent_right();
        write!(f, "{} instructions: {share:.4}% right", self.steps())?;
        write!(
            f,
            " ({} in transit), {} cut, {} wrong",
            self.in_transit, self.cut, self.wrong
        )?;
        let mut faults = self.faults.iter().take(FAULTS_SHOWN);
        faults.try_for_each(|(count, fault)| write!(f, "\n{count:>9} {fault}"))
    }
}

/// Walks the stack before every instruction of a run.
///
/// A function that leaves for another stack has two true callers while it loads that stack's
/// registers: the one that called it, and the one that it will return to. So a walk that fails is
/// judged once more when its function is left.
pub fn judge(run: &Run) -> Tally {
    let (mut files, mut walker, mut tally) =
        (Files::default(), Walker::default(), Tally::default());
    let mut doubted: HashMap<Pid, Vec<Doubt>> = HashMap::new();
    let mut faults: HashMap<Fault, u64> = HashMap::new();
    step_through(run, &mut files, &mut |moment| {
        let truth = true_frames(&moment);
        let doubts = doubted.entry(moment.thread).or_default();
        if matches!(
            moment.previous,
            Instruction::Return | Instruction::IndirectJump
        ) {
            doubts.retain(|doubt| {
                let is_cleared = doubt.foretold(&moment, &truth);
                tally.in_transit += u64::from(is_cleared);
                !is_cleared
            });
        }
        if doubts.len() > DOUBT_LIMIT {
            *faults.entry(doubts.remove(0).fault).or_default() += 1;
        }
        let stack = walker.walk(moment.target, cursor(moment.registers), &[]);
        match Verdict::of(&stack, &truth) {
            Verdict::Right => tally.right += 1,
            verdict => doubts.push(Doubt::new(verdict, stack, &truth)),
        }
    });
    for doubt in doubted.into_values().flatten() {
        *faults.entry(doubt.fault).or_default() += 1;
    }
    tally.right += tally.in_transit;
    let mut faults: Vec<_> = faults.into_iter().collect();
    faults.sort_by_key(|&((verdict, ..), count)| (verdict != Verdict::Wrong, u64::MAX - count));
    for ((verdict, ending, frame, leaf), count) in faults {
        *(if verdict == Verdict::Cut {
            &mut tally.cut
        } else {
            &mut tally.wrong
        }) += count;
        let leaf = leaf.map_or(String::new(), |leaf| {
            format!(", from {}", files.describe(leaf))
        });
        let fault = format!(
            "{verdict:?} ({ending:?}) past {}{leaf}",
            files.describe(frame)
        );
        tally.faults.push((count, fault));
    }
    tally
}

/// No function takes more instructions, or bytes of code, to leave for another stack.
const DOUBT_LIMIT: usize = 128;

/// The last true frame of a walk, and the leaf too if it is wrong and that is another.
type Fault = (Verdict, Ending, Frame, Option<Frame>);

struct Doubt {
    stack: Stack,
    fault: Fault,
    /// How many of its frames were true.
    agreed: usize,
}

impl Doubt {
    fn new(verdict: Verdict, stack: Stack, truth: &[Frame]) -> Self {
        let agreed = stack
            .frames
            .iter()
            .zip(truth)
            .take_while(|(a, b)| a == b)
            .count();
        let leaf = (verdict == Verdict::Wrong && agreed > 1).then_some(truth[0]);
        let fault = (verdict, stack.ending, truth[agreed.saturating_sub(1)], leaf);
        Self {
            stack,
            fault,
            agreed,
        }
    }

    /// Whether the walk showed the function that was just left as called from where it has gone.
    fn foretold(&self, moment: &Moment<'_>, truth: &[Frame]) -> bool {
        let frame = |address| moment.target.frame(address);
        let Some(([inner @ .., left, resumed], Ending::Whole)) =
            (self.stack.frames.strip_suffix(&truth[1..])).map(|rest| (rest, self.stack.ending))
        else {
            return false;
        };
        inner.len() < self.agreed
            && *resumed == frame(arch::pc(moment.registers) - 1)
            && (0..DOUBT_LIMIT as u64).any(|back| *left == frame(moment.previous_pc - back))
    }
}
