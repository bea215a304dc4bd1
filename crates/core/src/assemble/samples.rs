//! Adds a sample's precise instruction, as its leaf, and its hardware branch records.

use std::sync::Arc;

use rootward_profile::BranchCount;
use rootward_unwind::Frame;

use super::splice::{KnownCode, Spliced, splice, splice_user};
use super::{Assembler, Outcome, Resolved};
use crate::process::Moment;
use crate::runtimes::ItemRole;
use crate::store::{Site, StackFrames, UserFrames};

/// Whether a sample's precise instruction was spliced onto its stack, or must show under `[skid]`.
#[derive(Clone, Copy, Default)]
enum Leaf {
    /// There is no separate precise instruction: the leaf is where the interrupt landed.
    #[default]
    Unmoved,
    Spliced,
    Skid(Site),
}

/// The details that only samples have, and waits and probe hits lack.
#[derive(Default)]
pub(super) struct Sampled {
    leaf: Leaf,
    pub(super) branches: Vec<BranchCount>,
}

impl Assembler<'_> {
    /// A precise sample reports an instruction that ran shortly before the interrupt that captured
    /// the stack. Where possible, this rewinds the stack to what it was at that instruction.
    pub(super) fn go_back_to_sample(&mut self, key: u64, halves: &mut StackFrames) -> Sampled {
        let (leaf, branches) = self.stacks.sample(key);
        let branches = branches.into_iter().map(|(ends, branch)| {
            let [from, to] = ends.map(|site| self.site_location(site));
            BranchCount::of(&branch, from, to)
        });
        Sampled {
            branches: branches.collect(),
            leaf: leaf.map_or(Leaf::Unmoved, |site| match self.place_leaf(site, halves) {
                Some(()) => Leaf::Spliced,
                None if matches!(site, Site::User(_)) && self.has_generated(halves) => {
                    Leaf::Unmoved
                }
                None => Leaf::Skid(site),
            }),
        }
    }

    fn has_generated(&self, halves: &StackFrames) -> bool {
        let mut frames = halves.user.iter().flat_map(|it| &it.frames);
        frames.any(|&frame| match Frame::unpack(frame) {
            Frame::Item(item) => {
                self.runtimes.of(item).map(|it| it.role_of(item)) == Some(ItemRole::Generated)
            }
            _ => false,
        })
    }

    /// For a leaf that could not be spliced, that leaf and a `[skid]` marker to put on the stack.
    pub(super) fn skid_locations(&mut self, sampled: &Sampled, moment: Moment) -> Vec<u32> {
        let leaf = match sampled.leaf {
            Leaf::Skid(Site::User(frame)) => self.leaf_location(frame, moment),
            Leaf::Skid(site) => self.site_location(site),
            Leaf::Unmoved | Leaf::Spliced => return Vec::new(),
        };
        vec![leaf, self.builder.marker("[skid]")]
    }

    /// Symbolizes a lone frame, through its runtime if it has one.
    fn leaf_location(&mut self, frame: u64, moment: Moment) -> u32 {
        let (mut alone, epoch) = (
            Resolved::new(Vec::new(), Outcome::Whole),
            self.generated.epoch(self.programs, &[frame], moment),
        );
        self.add_user_frames(&mut alone, &[frame], moment.pid, epoch.as_ref());
        let first = alone.locations.first().copied();
        first.unwrap_or_else(|| self.user_location(frame))
    }

    pub(super) fn tally_sample(&mut self, sampled: &Sampled, count: u64) {
        if matches!(sampled.leaf, Leaf::Unmoved) && sampled.branches.is_empty() {
            return;
        }
        let sampling = self.summary.sampling.get_or_insert_default();
        match sampled.leaf {
            Leaf::Unmoved => {}
            Leaf::Spliced => sampling.spliced += count,
            Leaf::Skid(_) => sampling.skid += count,
        }
        sampling.with_branches += if sampled.branches.is_empty() {
            0
        } else {
            count
        };
    }

    fn place_leaf(&mut self, site: Site, halves: &mut StackFrames) -> Option<()> {
        match site {
            // The thread was back in user space by the interrupt, so the kernel callers are gone.
            Site::Kernel(_) if halves.kernel.is_empty() => return None,
            Site::Kernel(leaf) => halves.kernel = self.splice(None, leaf, &halves.kernel)?.into(),
            Site::User(leaf) => {
                halves.kernel = Arc::default();
                let user = halves.user.as_mut()?;
                let is_label =
                    |&it: &u64| matches!(Frame::unpack(it), Frame::Item(it) if it.is_label());
                let (labels, frames): (Vec<u64>, Vec<u64>) =
                    user.frames.iter().copied().partition(is_label);
                let frames = [self.splice(Some(halves.moment), leaf, &frames)?, labels].concat();
                *user = Arc::new(UserFrames::new(
                    frames.into(),
                    user.ending,
                    user.finished_by,
                ));
            }
            Site::Unknown => {
                halves.kernel = Arc::default();
                return None;
            }
        }
        Some(())
    }

    fn splice(&mut self, moment: Option<Moment>, leaf: u64, stack: &[u64]) -> Option<Vec<u64>> {
        let mut code = KnownCode {
            calls: &mut self.call_graph,
            symbolizer: &mut self.symbolizer,
            stacks: self.stacks,
            runtimes: self.runtimes,
            programs: self.programs,
            moment,
        };
        if !std::mem::replace(&mut self.knows_calls, true) {
            code.learn();
        }
        let spliced = match moment {
            Some(_) => splice_user(leaf, stack, &mut code),
            None => splice(leaf, stack, &mut code),
        };
        match spliced {
            Spliced::Placed(frames) => Some(frames),
            Spliced::Skid => None,
        }
    }

    fn site_location(&mut self, site: Site) -> u32 {
        match site {
            Site::User(frame) => self.user_location(frame),
            Site::Kernel(address) => self.kernel_location(address),
            Site::Unknown => self.builder.marker("[unknown]"),
        }
    }
}
