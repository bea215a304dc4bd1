//! The lines of `perf script`: see `process_event` and `sample__fprintf_callchain` in perf.

use crate::folded;

/// Enough for a thread name of 15 bytes, which may hold spaces, and the five fields after it.
const MAX_HEADING_WORDS: usize = 16;

/// `COMM [PID/]TID [[CPU]] [TIME:] [PERIOD] [EVENT:] REST`
pub(super) struct Heading<'a> {
    pub thread: &'a str,
    pub pid: Option<i64>,
    pub tid: Option<i64>,
    pub time_ns: Option<u64>,
    pub period: Option<i64>,
    pub event: Option<&'a str>,
    /// A tracepoint's fields; and the sampled frame, if no call chain follows.
    pub rest: &'a str,
}

/// `ADDRESS SYMBOL[+0xOFFSET] [(FILE)]`
pub(super) struct Frame<'a> {
    pub address: u64,
    pub symbol: Option<&'a str>,
    /// A path, a name such as `[unknown]`, or `inlined`.
    pub file: Option<&'a str>,
}

/// Whether `head`, the start of a file, begins with a sample as `perf script` prints it.
pub(crate) fn is_script(head: &[u8]) -> bool {
    let text = String::from_utf8_lossy(head);
    let mut lines = text.lines().map(trimmed);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    let heading = first.and_then(Heading::parse);
    // A tracepoint's fields may end in a number, as folded stacks do.
    let heading = heading.filter(|it| it.time_ns.is_some() || !folded::has_weights(head, 1));
    heading.is_some_and(|it| !it.thread.contains(';') && !it.thread.contains(char::is_control))
}

/// An error message, if the text has `perf script`'s frames but not its sample headings.
pub(crate) fn bare_script(head: &[u8]) -> Option<&'static str> {
    let text = String::from_utf8_lossy(head);
    let is_frame = |line: &str| line.starts_with('\t') && Frame::parse(line.trim()).is_some();
    text.lines().any(is_frame).then_some(
        "`perf script` output that does not open with a sample's thread, and its time or event; \
         run `perf script` without -F, and pass all that it prints",
    )
}

pub(super) fn trimmed(line: &str) -> &str {
    line.trim_start_matches('\u{feff}').trim_ascii()
}

impl<'a> Heading<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let words = Vec::from_iter(line.split_ascii_whitespace().take(MAX_HEADING_WORDS));
        let end_of = |word: &str| word.as_ptr().addr() - line.as_ptr().addr() + word.len();
        let number = |at: usize| words.get(at)?.parse::<i64>().ok();
        let is_event = |at: usize| words.get(at).is_some_and(|word| word.ends_with(':'));

        // COMM, TID and CPU end at the time, or without one at the period or the event.
        let time = words.iter().position(|word| is_time(word));
        let (mut task_end, mut next) = match time {
            Some(time) => (time, time + 1),
            None => {
                let event = (2..words.len()).find(|&at| is_event(at))?;
                let has_task =
                    event > 2 && (task(words[event - 2]).is_some() || is_cpu(words[event - 2]));
                let start = event - usize::from(has_task && number(event - 1).is_some());
                (is_cpu(words[start - 1]) || task(words[start - 1]).is_some())
                    .then_some((start, start))?
            }
        };
        task_end -= usize::from(task_end > 1 && is_cpu(words[task_end - 1]));
        let ids = words[..task_end].last().and_then(|word| task(word));
        task_end -= usize::from(ids.is_some());

        // An address may be all digits too, but unlike a period it is followed by a symbol.
        let is_period = is_event(next + 1) || next + 1 == words.len();
        let period = number(next).filter(|_| is_period);
        next += usize::from(period.is_some());
        let event = words.get(next).and_then(|word| word.strip_suffix(':'));
        next += usize::from(event.is_some());
        Some(Self {
            thread: &line[..words[..task_end].last().map_or(0, |word| end_of(word))],
            pid: ids.and_then(|(pid, _)| pid),
            tid: ids.map(|(_, tid)| tid),
            time_ns: time.map(|at| nanoseconds(words[at])),
            period,
            event,
            rest: line[end_of(words[next - 1])..].trim_ascii(),
        })
    }

    /// The frame that ends the line.
    pub fn frame(&self) -> Option<Frame<'a>> {
        let (before, file) = split_file(self.rest);
        if !file.is_some_and(is_path) {
            return Frame::parse(self.rest).filter(|it| it.address > 0xfff);
        }
        let mut words = before.split_ascii_whitespace().rev().skip(1);
        let is_address = |word: &&str| hexadecimal(word).is_some();
        let start = words.find(is_address)?.as_ptr().addr() - self.rest.as_ptr().addr();
        Frame::parse(&self.rest[start..])
    }
}

impl<'a> Frame<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (rest, file) = split_file(line);
        let (address, symbol) = rest.split_once(' ').unwrap_or((rest, ""));
        let symbol = match symbol.trim_ascii().rsplit_once("+0x") {
            Some((name, offset)) if hexadecimal(offset).is_some() => name,
            _ => symbol.trim_ascii(),
        };
        Some(Self {
            address: hexadecimal(address)?,
            symbol: Some(symbol).filter(|name| !["", "[unknown]"].contains(name)),
            file,
        })
    }
}

/// Both a symbol and a path may hold brackets, as in `f(int) (/bin/app (deleted))`.
fn split_file(line: &str) -> (&str, Option<&str>) {
    let Some(inner) = line.strip_suffix(')') else {
        return (line, None);
    };
    let starts = || inner.rmatch_indices(" (").map(|(at, _)| at);
    let start = starts().find(|&at| is_path(&inner[at + 2..]));
    match start.or_else(|| starts().next()) {
        Some(at) => (&inner[..at], Some(&inner[at + 2..])),
        None => (line, None),
    }
}

fn is_path(text: &str) -> bool {
    text.starts_with(['/', '['])
}

fn hexadecimal(word: &str) -> Option<u64> {
    u64::from_str_radix(word, 16).ok()
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn nanoseconds(time: &str) -> u64 {
    let seconds: f64 = time.trim_end_matches(':').parse().unwrap_or_default();
    (seconds * 1e9).round() as u64
}

fn is_time(word: &str) -> bool {
    let parts = word.strip_suffix(':').and_then(|time| time.split_once('.'));
    parts.is_some_and(|(seconds, part)| is_digits(seconds) && is_digits(part) && part.len() >= 6)
}

fn is_cpu(word: &str) -> bool {
    let inside = word
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    inside.is_some_and(|number| number.parse::<i32>().is_ok())
}

/// A process ID, if there is one, and a thread ID.
fn task(word: &str) -> Option<(Option<i64>, i64)> {
    match word.split_once('/') {
        Some((pid, tid)) => Some((Some(pid.parse().ok()?), tid.parse().ok()?)),
        None => Some((None, word.parse().ok()?)),
    }
}
