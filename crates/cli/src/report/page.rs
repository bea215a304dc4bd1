//! Text for standard output. On a terminal it is coloured, and its lines are truncated to fit.

use std::fmt::Write;
use std::io::{IsTerminal, stdout};

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{AnsiColor, Style};
use rootward::printable;
use rootward_profile::Name;
use rustix::termios::tcgetwinsize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const MORE: Style = AnsiColor::Red.on_default();
pub const LESS: Style = AnsiColor::Blue.on_default();

/// With fewer columns, tables keep only their main figures.
const NARROW: usize = 72;
/// The limit on the output's size. A small file can repeat one long name a million frames deep.
const MAX_BYTES: usize = 64 << 20;

/// A piece of a line. Its text need not be escaped, since [`Page::line`] does that.
pub type Cell = (Style, String);

pub struct Page {
    text: String,
    columns: usize,
    is_coloured: bool,
}

impl Page {
    pub fn new() -> Self {
        let told = std::env::var("COLUMNS")
            .ok()
            .and_then(|text| text.parse().ok());
        let measured = tcgetwinsize(stdout())
            .ok()
            .map(|size| usize::from(size.ws_col));
        let columns = [told, measured]
            .into_iter()
            .flatten()
            .find(|&count| count > 0);
        Self {
            text: String::new(),
            columns: columns
                .filter(|_| stdout().is_terminal())
                .unwrap_or(usize::MAX),
            is_coloured: AutoStream::choice(&stdout()) != ColorChoice::Never,
        }
    }

    pub fn is_narrow(&self) -> bool {
        self.columns < NARROW
    }

    pub fn is_full(&self) -> bool {
        self.text.len() > MAX_BYTES
    }

    /// Adds a line. All lines pass through here and are escaped, so no name can control
    /// the terminal.
    pub fn line(&mut self, cells: impl IntoIterator<Item = Cell>) {
        let cells = Vec::from_iter(
            cells
                .into_iter()
                .map(|(style, text)| (style, printable(&text).into_owned())),
        );
        let is_cut = cells.iter().map(|(_, text)| width(text)).sum::<usize>() > self.columns;
        let mut room = Some(self.columns - usize::from(is_cut));
        for (style, mut text) in cells {
            text.retain(|character| {
                room = room.and_then(|room| room.checked_sub(character.width().unwrap_or(0)));
                room.is_some()
            });
            let style = if self.is_coloured && !text.is_empty() {
                style
            } else {
                PLAIN
            };
            let _ = write!(self.text, "{style}{text}{style:#}");
        }
        self.text += if is_cut { "…\n" } else { "\n" };
    }

    /// Words, on as many lines as they need. Those after the first are indented as far as `lead`.
    pub fn wrapped(&mut self, lead: &str, words: impl IntoIterator<Item = String>) {
        let (mut line, mut used) = (lead.to_owned(), lead.width());
        for (index, word) in words.into_iter().enumerate() {
            if self.is_full() || line.len() > MAX_BYTES {
                break;
            }
            let needed = width(&printable(&word));
            if index > 0 && used + 1 + needed > self.columns {
                self.line([(PLAIN, line)]);
                (line, used) = (" ".repeat(lead.width()), lead.width());
            } else if index > 0 {
                line.push(' ');
                used += 1;
            }
            line += &word;
            used += needed;
        }
        self.line([(PLAIN, line)]);
    }

    pub fn sentence(&mut self, text: &str) {
        self.wrapped("", text.split(' ').map(String::from));
    }

    pub fn heading(&mut self, text: String) {
        self.text.push('\n');
        self.line([(BOLD, text)]);
    }

    pub fn finish(self) -> anyhow::Result<String> {
        anyhow::ensure!(
            !self.is_full(),
            "the tables would pass {} MiB; narrow them with -n, --min-share or a filter",
            MAX_BYTES >> 20
        );
        Ok(self.text)
    }
}

/// The width in columns, summed character by character as terminals do.
fn width(text: &str) -> usize {
    text.chars().filter_map(UnicodeWidthChar::width).sum()
}

/// A function's name, and its module unless the name already starts with that.
pub fn named(name: &Name) -> [Cell; 2] {
    let is_told = name
        .text
        .strip_prefix(name.module)
        .is_some_and(|rest| rest.starts_with('+') || rest.is_empty());
    let file = match is_told || name.module.is_empty() {
        true => String::new(),
        false => format!("  ({})", name.module.trim_matches(['[', ']'])),
    };
    [(PLAIN, name.text.to_string()), (DIM, file)]
}
