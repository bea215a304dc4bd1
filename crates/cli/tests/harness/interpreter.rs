//! What the tests of several runtimes share.

use std::process::Command;

use rootward_profile::{LabelValue, Profile};

use super::{Run, Running, Stacks, Told, Workdir, function};

/// Declares each function as two tests: of Debian's interpreter, and of these installed ones.
/// `scripts/check` knows the latter by the name of their module.
macro_rules! with_interpreters {
    ($debians:literal, $others:expr; $($test:ident),*) => {
        mod debians {
            $(#[test]
            fn $test() {
                super::$test(&crate::harness::Interpreter::at($debians));
            })*
        }
        mod other_versions {
            $(#[test]
            fn $test() {
                for path in $others.map(crate::harness::installed) {
                    super::$test(&crate::harness::Interpreter::at(&path));
                }
            })*
        }
    };
}
pub(crate) use with_interpreters;

pub struct Interpreter {
    pub path: String,
    pub workdir: Workdir,
}

impl Interpreter {
    pub fn at(path: &str) -> Self {
        Self {
            path: path.into(),
            workdir: Workdir::with(&[]),
        }
    }

    pub fn record(&self, options: &str, arguments: &[&str]) -> Run {
        eprintln!("{} {arguments:?}", self.path);
        Run::with(&Vec::from_iter(options.split(' ')), |command| {
            command.args(["--", &self.path]).args(arguments);
            command.env("ROOTWARD_CACHE_DIR", self.workdir.path("cache"));
        })
    }

    /// Demands that a program which has printed a line and blocked shows these functions, root first.
    #[track_caller]
    pub fn assert_blocked_under(&self, arguments: &[&str], functions: &[&str]) {
        let target = Running::ready(Command::new(&self.path).args(arguments));
        let stacks =
            Run::of(&["record", "--off-cpu", "-p", &target.pid(), "-d", "200ms"]).by_count();
        let found = stacks.in_order(functions);
        assert!(
            found.total() == 1 && found.incomplete().total() == 0,
            "{stacks}"
        );
    }
}

impl Run {
    /// Demands that this share of the stacks under any of `roots` are chains that the program told.
    /// Those under `aside` are not counted. Gives the stacks.
    #[track_caller]
    pub fn assert_told(
        &self,
        files: &'static [&'static str],
        roots: &[&str],
        aside: &[&str],
        least: f64,
    ) -> Stacks {
        let has = |frames: &[String], names: &[&str]| {
            frames
                .iter()
                .any(|it| names.iter().any(|name| function(it).ends_with(name)))
        };
        let is_cut = |frames: &[String]| frames.iter().any(|it| it.starts_with("[incomplete"));
        let stacks = self
            .stacks
            .filter(|it| (has(it, roots) || is_cut(it)) && !has(it, aside));
        Told::parse(&self.stdout(), files).assert_exact(&stacks, least);
        stacks
    }

    /// Demands that 90% of the samples under a function have this label, and none another value.
    #[track_caller]
    pub fn assert_label(&self, function: &str, key: &str, value: &str) {
        let stored = std::fs::read(self.folder.path().join("out.pb.gz")).unwrap();
        let profile = Profile::read(&mut &stored[..]).unwrap();
        let holds = |&location: &u32| profile.frames(location).any(|it| it.name == function);
        let (mut all, mut labelled) = (0, 0);
        for sample in profile
            .samples
            .iter()
            .filter(|it| it.stack.iter().any(holds))
        {
            all += sample.values[0];
            let labels = profile.label_sets[sample.labels as usize].iter();
            for label in labels.filter(|it| it.key == key) {
                match &label.value {
                    LabelValue::Text(text) => assert_eq!(text, value),
                    LabelValue::Number(number) => assert_eq!(number.to_string(), value),
                }
                labelled += sample.values[0];
            }
        }
        assert!(
            all >= 20 && labelled * 10 >= all * 9,
            "{labelled} of {all} in {function} have {key}"
        );
    }
}

impl Stacks {
    /// The stacks with frames that start like these, root first.
    pub fn in_order(&self, starts: &[&str]) -> Self {
        self.filter(|frames| {
            let mut frames = frames.iter();
            starts
                .iter()
                .all(|start| frames.any(|it| it.starts_with(start)))
        })
    }

    /// Demands that 99% of the stacks under a function also have these frames, root first.
    #[track_caller]
    pub fn assert_order(&self, under: &str, starts: &[&str]) {
        let found = self.in_order(&[under]);
        assert!(found.total() >= 10, "too little is under {under}:\n{self}");
        assert!(found.share(&found.in_order(starts)) >= 0.99, "{found}");
    }

    /// Demands that 99% are whole with every managed frame named, and that half are under a function.
    #[track_caller]
    pub fn assert_real_program(&self, under: &str) {
        self.assert_whole(0.99);
        let unnamed = self.in_order(&["[unknown"]);
        assert!(self.share(&unnamed) < 0.01, "{unnamed}");
        assert!(self.share(&self.in_order(&[under])) > 0.5, "{self}");
    }
}
