//! Holds stacks against the chains of calls that a program has printed, as its runtime sees them.

use std::path::Path;

use super::Stacks;

/// Where scripts/setup puts the versions of runtimes that Debian lacks.
const TOOLS: &str = "/opt/rootward-dev";
const LIKELY: &str = " [likely]";

/// The path of a program among those.
pub fn installed(path: &str) -> String {
    let path = format!("{TOOLS}/{path}");
    let advice = "install micromamba, and run scripts/setup --tests";
    assert!(Path::new(&path).exists(), "no {path}: {advice}");
    path
}

/// A managed frame's function.
pub fn function(frame: &str) -> &str {
    let frame = frame.trim_end_matches("_[j]");
    frame.rsplit_once(" (").map_or(frame, |(name, _)| name)
}

impl Stacks {
    /// The stacks with this function, at any line.
    pub fn under(&self, name: &str) -> Self {
        self.filter(|frames| frames.iter().any(|it| function(it) == name))
    }
}

/// Each chain, root first, as far as it is in the program's own files or namespaces.
pub struct Told {
    chains: Vec<Vec<String>>,
    files: &'static [&'static str],
}

impl Told {
    /// Reads the lines that start with `chain`.
    pub fn parse(output: &str, files: &'static [&'static str]) -> Self {
        let mut told = Self {
            chains: Vec::new(),
            files,
        };
        for line in output.lines().filter_map(|it| it.strip_prefix("chain ")) {
            let frames = Vec::from_iter(line.split(';').map(str::to_owned));
            told.chains.push(told.own(&frames));
        }
        assert!(!told.chains.is_empty(), "no chain in: {output}");
        told
    }

    /// Demands that no stack has a frame that no chain has there, and that this share of them are
    /// whole, named, and the start of a chain with every caller at its line. Frames above the chains'
    /// root are left aside.
    #[track_caller]
    pub fn assert_exact(&self, stacks: &Stacks, least: f64) {
        let is_possible = |frames: &[String]| {
            let own = self.own_from_root(frames);
            self.chains.iter().any(|chain| {
                let mut links = chain.iter();
                let mut frames = own.iter().enumerate();
                frames.all(|(at, frame)| links.any(|link| agrees(frame, link, own.get(at + 1))))
            })
        };
        let wrong = stacks.filter(|frames| !is_possible(frames));
        assert_eq!(
            wrong.total(),
            0,
            "these have wrong frames:\n{}",
            self.brief(&wrong)
        );

        let is_exact = |frames: &[String]| {
            let own = self.own_from_root(frames);
            let is_start = |chain: &Vec<String>| {
                let mut pairs = own.iter().zip(chain).enumerate();
                own.len() <= chain.len()
                    && pairs.all(|(at, (frame, link))| {
                        let callee = own.get(at + 1);
                        agrees(frame, link, callee) && (frame == link || !is_certain(callee))
                    })
            };
            let marks = ["[incomplete", "[unknown", "[anon]"];
            let is_marked = frames
                .iter()
                .any(|it| marks.iter().any(|mark| it.starts_with(mark)));
            !is_marked && self.chains.iter().any(is_start)
        };
        let others = stacks.filter(|frames| !is_exact(frames));
        let share = 1.0 - stacks.share(&others);
        eprintln!(
            "{share:.4} of {} are exact, of {least} needed",
            stacks.total()
        );
        assert!(stacks.total() >= 100, "too few stacks:\n{stacks}");
        assert!(
            share >= least,
            "only {share} are exact:\n{}",
            self.brief(&others)
        );
    }

    fn own(&self, frames: &[String]) -> Vec<String> {
        let is_own = |it: &&String| {
            self.files
                .iter()
                .any(|file| it.contains(&format!(" ({file}")) || it.starts_with(file))
        };
        Vec::from_iter(
            frames
                .iter()
                .filter(is_own)
                .map(|it| it.replace("_[j]", "")),
        )
    }

    fn own_from_root(&self, frames: &[String]) -> Vec<String> {
        let mut own = self.own(frames);
        let root = own
            .iter()
            .position(|it| function(it) == function(&self.chains[0][0]));
        own.split_off(root.unwrap_or(0))
    }

    /// Without the frames that would only make a message long.
    fn brief(&self, stacks: &Stacks) -> Stacks {
        let brief = stacks.0.iter().map(|(frames, weight)| {
            let marks = frames.iter().filter(|it| it.starts_with('[')).cloned();
            let frames = marks.chain(self.own(frames)).chain(frames.last().cloned());
            (frames.collect(), *weight)
        });
        Stacks(brief.collect())
    }
}

fn is_certain(callee: Option<&String>) -> bool {
    callee.is_some_and(|it| !it.ends_with(LIKELY))
}

/// Whether a frame can be this link. A leaf may be at any line, and a frame may have none.
fn agrees(frame: &str, link: &str, callee: Option<&String>) -> bool {
    let has_line = frame.rsplit_once(" (").is_some_and(|it| it.1.contains(':'));
    function(frame) == function(link) && (frame == link || !has_line || !is_certain(callee))
}
