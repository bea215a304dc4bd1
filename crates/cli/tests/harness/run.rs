//! Runs rootward as a user would, in a folder of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};

use rootward::Profile;
use serde_json::Value;
use tempfile::TempDir;

use super::Stacks;

/// The command, with nothing from the surroundings that would change what it does.
pub fn rootward() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rootward"));
    for variable in ["SUDO_UID", "SUDO_GID", "DEBUGINFOD_URLS"] {
        command.env_remove(variable);
    }
    force(&mut command, "");
    command
}

/// Adds to `ROOTWARD_FORCE`.
pub fn force<'a>(command: &'a mut Command, paths: &str) -> &'a mut Command {
    let given = std::env::var("ROOTWARD_FORCE").unwrap_or_default();
    command.env("ROOTWARD_FORCE", format!("{paths},{given}"))
}

/// `command` as the last arguments of `wrapper`, with its folder and environment.
pub fn wrapped(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program());
    outer.args(command.get_args());
    outer.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
    outer
}

/// Demands that rootward ends with this status and one message, and leaves no file. Gives that.
#[track_caller]
pub fn refusal(words: &[&str], status: i32) -> String {
    let (mut command, folder) = (rootward(), tempfile::tempdir().unwrap());
    command.args(words).current_dir(&folder);
    command.env("ROOTWARD_CACHE_DIR", folder.path().join("cache"));
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{said}");
    assert!(
        said.starts_with("rootward: ") && said.lines().count() == 1,
        "{said}"
    );
    for entry in fs::read_dir(&folder).unwrap() {
        assert_eq!(entry.unwrap().file_name(), "cache");
    }
    said
}

/// A recording that has ended.
pub struct Run {
    pub folder: TempDir,
    pub output: Output,
    pub summary: Value,
    pub stacks: Stacks,
}

impl Run {
    /// Runs `rootward VERB ARGUMENTS...` with a cold cache, and demands success.
    pub fn of(words: &[&str]) -> Self {
        Self::with(words, |_| ())
    }

    /// As [`Run::of`], taking these paths by [`force`].
    pub fn forcing(paths: &str, words: &[&str]) -> Self {
        Self::with(words, |command| {
            force(command, paths);
        })
    }

    /// As [`Run::of`], after `adjust` has had its say.
    pub fn with(words: &[&str], adjust: impl FnOnce(&mut Command)) -> Self {
        let (mut command, folder) = Self::prepare(words);
        adjust(&mut command);
        let run = Self::read(folder, command.output().unwrap());
        assert!(run.output.status.success(), "{}", run.stderr());
        run
    }

    /// A command that writes `out.pb.gz`, `out.folded` and `summary.json` in a new folder.
    pub fn prepare(words: &[&str]) -> (Command, TempDir) {
        assert!(
            rustix::process::geteuid().is_root(),
            "live tests need root: see docs/development.md"
        );
        let (mut command, folder) = (rootward(), tempfile::tempdir().unwrap());
        command
            .arg(words[0])
            .current_dir(&folder)
            .env("ROOTWARD_CACHE_DIR", folder.path().join("cache"));
        command.args([
            "-o",
            "out.pb.gz",
            "-o",
            "out.folded",
            "--summary",
            "summary.json",
        ]);
        command.args(&words[1..]);
        (command, folder)
    }

    /// The results of a command from [`Run::prepare`].
    pub fn read(folder: TempDir, output: Output) -> Self {
        let stderr = String::from_utf8_lossy(&output.stderr);
        eprintln!("{stderr}");
        let read = |name| fs::read_to_string(folder.path().join(name)).expect(&stderr);
        Self {
            summary: serde_json::from_str(&read("summary.json")).unwrap(),
            stacks: Stacks::parse(&read("out.folded")),
            folder,
            output,
        }
    }

    /// Runs `report` on the profile, and gives what it said.
    pub fn report(&self, arguments: &[&str]) -> String {
        let mut command = rootward();
        command.args(["report", "out.pb.gz"]).args(arguments);
        let output = command.current_dir(&self.folder).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "{said}");
        said
    }

    /// The same, and the result takes the profile's place.
    pub fn name_again(&self, arguments: &[&str]) -> String {
        let said = self.report(&[arguments, &["-o", "named.pb.gz"]].concat());
        let [named, out] = ["named.pb.gz", "out.pb.gz"].map(|it| self.folder.path().join(it));
        fs::rename(named, out).unwrap();
        said
    }

    pub fn profile(&self) -> Profile {
        Profile::read(&mut File::open(self.folder.path().join("out.pb.gz")).unwrap()).unwrap()
    }

    /// The profile with all its tables and times.
    pub fn model(&self) -> rootward_profile::Profile {
        self.profile().into()
    }

    /// The stacks, weighed by how many events had them and not by time.
    pub fn by_count(&self) -> Stacks {
        self.weighed_by(&self.model().sample_types[0].name)
    }

    pub fn weighed_by(&self, sample_type: &str) -> Stacks {
        let mut profile = self.model();
        let mut types = profile.sample_types.iter();
        profile.default_sample_type = types.position(|it| it.name == sample_type).unwrap();
        let mut folded = Vec::new();
        profile
            .write(rootward_profile::Format::Folded, &mut folded)
            .unwrap();
        Stacks::parse(&String::from_utf8(folded).unwrap())
    }

    /// A number in the summary, by a JSON pointer such as `/finished/in_bpf`.
    pub fn figure(&self, pointer: &str) -> f64 {
        let figure = self.summary.pointer(pointer).and_then(Value::as_f64);
        figure.unwrap_or_else(|| panic!("no {pointer} in {:#}", self.summary))
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.output.stdout).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.output.stderr).into_owned()
    }
}

/// A process that is killed when the test ends.
pub struct Running(pub Child);

impl Running {
    /// Starts a program, with a pipe for its input, and waits for its first line of output.
    pub fn ready(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut running = Self(child.unwrap());
        assert!(
            !running.line().is_empty(),
            "{command:?} ended before it was ready"
        );
        running
    }

    /// Its next line of output.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        line
    }

    /// Whether one of its threads is blocked in a kernel function with this in its name.
    pub fn has_thread_in(&self, function: &str) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap();
        let mut places = threads.flat_map(|it| fs::read_to_string(it?.path().join("wchan")));
        places.any(|place| place.contains(function))
    }

    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
