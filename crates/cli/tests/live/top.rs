//! `top`, in a real terminal and into a pipe.

use std::fs::File;
use std::process::Command;

use rootward_profile::Profile;
use tempfile::TempDir;

use crate::harness::{program, rootward, wait_until};

/// A tmux server of our own, whose one pane runs `top` and then tells what that left behind.
struct Terminal(TempDir);

impl Terminal {
    fn running(arguments: &str) -> Self {
        let terminal = Self(tempfile::tempdir().unwrap());
        let script = format!(
            "trap : INT; unset SUDO_UID SUDO_GID; before=$(stty -g); sh -c 'echo $$ >pid; exec \"$@\"' sh {} top {arguments}; \
             echo status $? $(test $(stty -g) = $before && echo restored); exec cat",
            env!("CARGO_BIN_EXE_rootward"),
        );
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            "120",
            "-y",
            "30",
            "sh",
            "-c",
            &script,
        ]);
        terminal
    }

    fn tmux(&self, words: &[&str]) -> String {
        let mut command = Command::new("tmux");
        command
            .args(["-f", "/dev/null", "-S", "socket"])
            .args(words);
        command.current_dir(&self.0).env("TMPDIR", self.0.path());
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    /// Waits for a screen that passes a test, and gives it with one space between words.
    fn until(&self, what: &str, passes: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        wait_until(what, || {
            let now =
                Vec::from_iter(self.tmux(&["capture-pane", "-p"]).split_whitespace()).join(" ");
            if std::mem::replace(&mut screen, now) != screen {
                eprintln!("{screen}");
            }
            passes(&screen)
        });
        screen
    }

    fn shows(&self, text: &str) -> String {
        self.until(text, |screen| screen.contains(text))
    }

    fn ends_with(&self, status: u8) -> String {
        let screen = self.shows(&format!("status {status} restored"));
        assert_eq!(
            self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]),
            "0 1\n"
        );
        screen
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn keys_lead_through_the_tables_and_ctrl_c_ends_it() {
    let terminal = Terminal::running(&format!(
        "-- bash -c '{} 100 0; echo after'",
        program("phases")
    ));
    terminal.shows("Function In");
    terminal.shows("% first phases");
    terminal.press(&["/", "main", "Enter"]);
    terminal.until("the search", |it| {
        it.contains("% main phases") && !it.contains("first")
    });
    terminal.press(&["Escape"]);
    terminal.shows("% first phases");
    terminal.press(&["/", "first", "Enter", "Enter"]);
    terminal.until("the callers", |it| {
        it.contains("callees of first") && it.contains("called by") && it.contains("% main")
    });
    terminal.press(&["p"]);
    terminal.shows("phases 100 0");
    terminal.press(&["t", "Enter"]);
    terminal.shows("Functions by self, in ");

    terminal.press(&["Space"]);
    let paused = terminal.shows("(paused)");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!(terminal.shows("(paused)"), paused);
    terminal.press(&["Space"]);
    terminal.until("the end of the pause", |it| !it.contains("(paused)"));

    terminal.press(&["s"]);
    terminal.shows("Wrote rootward-top.pb.gz");
    let saved =
        Profile::read(&mut File::open(terminal.0.path().join("rootward-top.pb.gz")).unwrap())
            .unwrap();
    assert!(saved.has_times() && saved.duration.as_secs() >= 2);
    assert_eq!(
        (
            saved.hottest(0, 1)[0].name.text.as_ref(),
            saved.processes.len()
        ),
        ("spin", 2)
    );

    // The line of keys is the last, so it is in sight only once the screen has been drawn anew.
    for (width, height, keys) in [
        ("5", "2", ""),
        ("50", "8", "q quit"),
        ("140", "40", "o order"),
    ] {
        terminal.tmux(&["resize-window", "-x", width, "-y", height]);
        wait_until("the new size", || {
            terminal
                .tmux(&["capture-pane", "-p"])
                .lines()
                .last()
                .unwrap()
                .contains(keys)
        });
    }
    terminal.press(&["C-c"]);
    assert!(!terminal.ends_with(130).contains("still running"));
}

#[test]
fn the_targets_exit_ends_it_with_that_status() {
    let terminal = Terminal::running(
        "--off-cpu -- sh -c 'echo said; for i in 1 2 3 4 5 6; do sleep 0.4; done; exit 7'",
    );
    terminal.shows("blocked in the last");
    let screen = terminal.ends_with(7);
    let (_, path) = screen.split_once("output is in ").unwrap();
    assert_eq!(
        std::fs::read_to_string(path.split(' ').next().unwrap()).unwrap(),
        "said\n"
    );
}

#[test]
fn q_and_signals_restore_the_terminal() {
    for (signal, status) in [("", 0), ("TERM", 143), ("QUIT", 0), ("USR1", 0)] {
        let terminal = Terminal::running("-- sleep 20");
        terminal.shows("Function In");
        let pid = std::fs::read_to_string(terminal.0.path().join("pid")).unwrap();
        match signal {
            "" => terminal.press(&["q"]),
            _ => assert!(
                Command::new("sh")
                    .args(["-c", &format!("kill -{signal} {pid}")])
                    .status()
                    .unwrap()
                    .success()
            ),
        }
        terminal.ends_with(status);
        terminal.until("its last words", |it| {
            it.contains("still running") && it.contains("output is in")
        });
    }
}

#[test]
fn it_ends_when_its_terminal_goes() {
    let target = crate::harness::Running(Command::new("sleep").arg("200").spawn().unwrap());
    // tmux sends SIGHUP and closes the terminal, and either may be noticed first.
    for _ in 0..4 {
        let terminal = Terminal::running(&format!("-p {}", target.pid()));
        terminal.shows("Function In");
        let pid = std::fs::read_to_string(terminal.0.path().join("pid")).unwrap();
        terminal.tmux(&["kill-server"]);
        wait_until("its end", || {
            std::fs::read_link(format!("/proc/{}/exe", pid.trim())).is_err()
        });
    }
}

#[test]
fn a_pipe_gets_plain_lines_with_a_runtimes_functions() {
    let code = "import time\ndef busy():\n  while time.process_time() < 2.5: sum(i for i in range(9999))\nbusy()";
    let output = rootward()
        .args(["top", "--", "/usr/bin/python3", "-c", code])
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && !text.contains('\x1b'), "{text}");
    assert!(
        text.matches("samples in the last").count() >= 3
            && text.contains("busy.<locals>.<genexpr>"),
        "{text}"
    );
}
