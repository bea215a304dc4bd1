//! Folded stacks, held against chains that are known by construction.

use std::fmt;

/// Each stack's frames, from the thread's name to the leaf, and its weight.
#[derive(Clone, Default)]
pub struct Stacks(pub Vec<(Vec<String>, u64)>);

impl Stacks {
    pub fn parse(folded: &str) -> Self {
        let stacks = folded.lines().map(|line| {
            let (frames, weight) = line.rsplit_once(' ').unwrap();
            (
                frames.split(';').map(str::to_owned).collect(),
                weight.parse().unwrap(),
            )
        });
        Self(stacks.collect())
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|(_, weight)| weight).sum()
    }

    pub fn filter(&self, test: impl Fn(&[String]) -> bool) -> Self {
        Self(
            self.0
                .iter()
                .filter(|(frames, _)| test(frames))
                .cloned()
                .collect(),
        )
    }

    /// The stacks that hold this frame.
    pub fn with(&self, frame: &str) -> Self {
        self.filter(|frames| frames.iter().any(|each| each == frame))
    }

    pub fn in_system_calls(&self) -> Self {
        self.with(&format!("{}_[k]", super::arch::SYSTEM_CALL))
    }

    /// The stacks that carry the reason why they were cut or lost.
    pub fn incomplete(&self) -> Self {
        self.filter(|frames| {
            frames
                .iter()
                .any(|f| f.starts_with("[incomplete: ") || f.starts_with("[lost: "))
        })
    }

    /// The sleepers and the wakers of the stacks that have both, each from its name to its leaf.
    pub fn sides(&self) -> (Self, Self) {
        let pairs = self.0.iter().filter_map(|(frames, weight)| {
            let (sleeper, waker) = frames.split_at(frames.iter().position(|frame| frame == "--")?);
            let waker = waker[1..].iter().rev().cloned().collect();
            Some(((sleeper.to_vec(), *weight), (waker, *weight)))
        });
        let (sleepers, wakers) = pairs.unzip();
        (Self(sleepers), Self(wakers))
    }

    /// The share of the weight that `part` has.
    pub fn share(&self, part: &Self) -> f64 {
        assert!(self.total() > 0, "there are no stacks");
        part.total() as f64 / self.total() as f64
    }

    /// Demands that at least this share of the weight is neither cut nor lost.
    #[track_caller]
    pub fn assert_whole(&self, least: f64) {
        let incomplete = self.incomplete();
        let whole = 1.0 - self.share(&incomplete);
        eprintln!(
            "{whole:.4} of {} are whole, of {least} needed",
            self.total()
        );
        assert!(whole >= least, "only {whole} is whole:\n{incomplete}");
    }

    /// Demands that 99% of the stacks with the chain's last frame are the chain, and that the rest
    /// are marked as cut and hold no wrong frame. Kernel and inlined frames are left aside, as is
    /// whatever the last frame calls. In the chain, `*` is any one frame and `...` any run of them.
    #[track_caller]
    pub fn assert_chain(&self, chain: &str) {
        let (exact, all) = self.judge_chain(chain);
        eprintln!("{} of {} are {chain}", exact.total(), all.total());
        assert!(
            all.total() >= 20,
            "too few stacks reach the end of {chain}:\n{self}"
        );
        assert!(
            // Under a hundred samples, one that is cut would be over 1%.
            all.share(&exact) >= 0.99 || all.total() - exact.total() == 1,
            "too few stacks are {chain}:\n{all}"
        );
    }

    /// Demands only that no frame is wrong. Gives the exact stacks, and all that were judged.
    #[track_caller]
    pub fn judge_chain(&self, chain: &str) -> (Self, Self) {
        let chain = Vec::from_iter(chain.split(';'));
        let leaf = chain[chain.len() - 1];
        let (mut exact, all) = (Self::default(), self.with(leaf));
        for stack @ (frames, _) in &all.0 {
            let shown = frames[1..].iter().map(String::as_str);
            let shown =
                Vec::from_iter(shown.filter(|f| !f.ends_with("_[k]") && !f.ends_with("_[i]")));
            let shown = &shown[..=shown.iter().rposition(|frame| *frame == leaf).unwrap()];
            if shown[0].starts_with("[incomplete: ") {
                let is_tail = (0..chain.len()).any(|start| fits(&chain[start..], &shown[1..]));
                assert!(
                    is_tail,
                    "a cut stack has a wrong frame: {}",
                    frames.join(";")
                );
            } else {
                assert!(
                    fits(&chain, shown),
                    "{} is not {}",
                    frames.join(";"),
                    chain.join(";")
                );
                exact.0.push(stack.clone());
            }
        }
        (exact, all)
    }
}

fn fits(chain: &[&str], frames: &[&str]) -> bool {
    let fixed = chain.iter().take_while(|link| **link != "...").count();
    let agrees = frames.len() >= fixed
        && chain[..fixed]
            .iter()
            .zip(frames)
            .all(|(l, f)| *l == "*" || l == f);
    match chain.get(fixed + 1..) {
        Some(rest) => agrees && (fixed..=frames.len()).any(|start| fits(rest, &frames[start..])),
        None => agrees && frames.len() == fixed,
    }
}

/// The heaviest few.
impl fmt::Display for Stacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut stacks = Vec::from_iter(&self.0);
        stacks.sort_by_key(|(_, weight)| std::cmp::Reverse(weight));
        for (frames, weight) in stacks.into_iter().take(12) {
            // Both ends, since stacks mostly differ near the leaf.
            let text = frames.join(";");
            let (start, rest) = text.split_at(text.floor_char_boundary(300));
            let end = &rest[rest.floor_char_boundary(rest.len().saturating_sub(900))..];
            let gap = if end.len() < rest.len() { "…" } else { "" };
            writeln!(f, "{weight:>8} {start}{gap}{end}")?;
        }
        Ok(())
    }
}
