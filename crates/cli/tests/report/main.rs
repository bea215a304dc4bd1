//! `report`, completions and man pages, as a user runs them. It needs no privilege.

mod files;
mod folded_files;
mod manual;
mod mixing;
mod perf_files;
mod perf_script;
mod pprof_files;
mod tables;
mod terminal;
mod waiters;

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

const ROOTWARD: &str = env!("CARGO_BIN_EXE_rootward");

const BUILD_ID: &str = "0101010101010101010101010101010101010101";

const STACKS: &str = "\
app;main;parse;read 10
app;main;parse;parse 20
app;main;pack;hash 50
worker;run;hash 20
";

/// A folder that holds [`STACKS`] as `a.folded`.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("a.folded", STACKS);
        desk
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn run(&self, script: &str) -> Output {
        let folder = ROOTWARD.strip_suffix("/rootward").unwrap();
        let mut shell = Command::new("bash");
        shell
            .args(["-o", "pipefail", "-ec", script])
            .current_dir(&self.0);
        shell.env(
            "PATH",
            format!("{folder}:{}", std::env::var("PATH").unwrap()),
        );
        for variable in [
            "SUDO_UID",
            "SUDO_GID",
            "DEBUGINFOD_URLS",
            "NO_COLOR",
            "CLICOLOR",
            "CLICOLOR_FORCE",
            "COLUMNS",
        ] {
            shell.env_remove(variable);
        }
        shell.env("TERM", "xterm").output().unwrap()
    }

    /// What a script prints, which must succeed and say nothing else but what it wrote.
    #[track_caller]
    fn print(&self, script: &str) -> String {
        let output = self.run(script);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && said.lines().all(|line| line.starts_with("Wrote ")),
            "{script}: {said}"
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// The rows of the table of functions, with single spaces. Advice on names may come with it.
    #[track_caller]
    fn functions(&self, arguments: &str) -> Vec<String> {
        let table = self.print(&format!("rootward report {arguments} 2>/dev/null"));
        let rows = table.lines().skip_while(|line| !line.ends_with("Function"));
        let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        let rows = rows.skip(1).take_while(|line| !line.is_empty());
        rows.map(words).collect()
    }

    /// What `report` writes as folded stacks, whatever its advice.
    #[track_caller]
    fn folded(&self, arguments: &str) -> String {
        self.print(&format!("rootward report {arguments} -o - 2>/dev/null"))
    }

    /// Builds `bin/app`, and gives an address in its function `hot`, which lies between two large ones.
    fn build_app(&self, flags: &str) -> u64 {
        let function = |name, size| format!("void {name}(void) {{ __asm__(\".fill {size}\"); }}\n");
        let functions = [("before", 9000), ("hot", 100), ("after", 9000), ("main", 1)];
        self.write(
            "app.c",
            functions.map(|(name, size)| function(name, size)).concat(),
        );
        let address = self.print(&format!(
            "mkdir -p bin; cc -w -gdwarf-4 {flags} -Wl,--build-id=0x{BUILD_ID} app.c -o bin/app
             nm bin/app | sed -n 's/ T hot$//p'"
        ));
        u64::from_str_radix(address.trim(), 16).unwrap() + 16
    }

    #[track_caller]
    fn assert_refuses(&self, arguments: &str, causes: &[&str]) {
        let output = self.run(&format!("rootward report {arguments}"));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(),
            "{arguments}: {said}"
        );
        assert!(
            causes.iter().all(|cause| said.contains(cause)),
            "{arguments}: {said}"
        );
    }
}
