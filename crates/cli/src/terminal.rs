//! Writing to the standard streams. Nothing here panics, so a closed stream cannot lose
//! a recording.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rootward::printable;
use rustix::termios::{tcgetpgrp, tcgetwinsize};

static STATUS_IS_SHOWN: AtomicBool = AtomicBool::new(false);
const ERASE_LINE: &str = "\r\x1b[K";

/// Writes to standard error, in place of the status line.
pub fn say(text: &str) {
    show_status("");
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn complain(error: &anyhow::Error) {
    let text = format!("{error:#}");
    let lines = Vec::from_iter(text.lines().map(printable));
    say(&format!("rootward: {}\n", lines.join("\n")));
}

/// Prints each error, and returns whether there were any.
pub fn complain_of_failures<T>(results: &[anyhow::Result<T>]) -> bool {
    let failures = results.iter().filter_map(|result| result.as_ref().err());
    failures.for_each(complain);
    results.iter().any(Result::is_err)
}

/// Writes a result to standard output. A broken pipe, as from `head`, is no error.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Whether the terminal cannot move its cursor.
pub fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

/// Replaces the status line, if standard error is a terminal and we are in its foreground.
pub fn show_status(text: &str) {
    let in_front = tcgetpgrp(io::stderr()).is_ok_and(|group| group == rustix::process::getpgrp());
    if !in_front || is_dumb() {
        return;
    }
    if STATUS_IS_SHOWN.swap(!text.is_empty(), Relaxed) || !text.is_empty() {
        let columns = tcgetwinsize(io::stderr())
            .ok()
            .map(|size| size.ws_col)
            .filter(|&n| n > 0);
        let fitting = String::from_iter(text.chars().take(usize::from(columns.unwrap_or(80)) - 1));
        // The cursor goes back to the margin, so that the command's own output starts there.
        let _ = io::stderr().write_all(format!("{ERASE_LINE}{fitting}\r").as_bytes());
    }
}
