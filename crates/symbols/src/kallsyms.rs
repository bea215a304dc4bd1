//! Reading `/proc/kallsyms`, a line at a time: the whole listing runs to many megabytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

/// A symbol whose address is visible.
pub(crate) struct Line<'a> {
    pub address: u64,
    pub is_text: bool,
    pub name: &'a str,
    /// Empty in the kernel proper.
    pub module: &'a str,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = line.split_at_checked(16)?;
        let (kind, rest) = rest.split_at_checked(3)?;
        let (name, module) = match rest.ends_with(']') {
            true => rest.split_once('\t')?,
            false => (rest, ""),
        };
        Some(Self {
            address: u64::from_str_radix(address, 16).ok().filter(|&a| a != 0)?,
            is_text: matches!(kind, " t " | " T " | " w " | " W "),
            name,
            module,
        })
    }
}

/// Passes the symbols of the kernel proper to `own`, and returns the lines for modules and BPF.
pub(crate) fn read(root: &Path, mut own: impl FnMut(Line<'_>)) -> io::Result<String> {
    let mut listing = BufReader::new(File::open(root.join("proc/kallsyms"))?);
    let (mut line, mut loaded) = (String::new(), String::new());
    while listing.read_line(&mut line)? > 0 {
        if line.ends_with("]\n") {
            loaded.push_str(&line);
        } else if let Some(line) = Line::parse(line.trim_ascii_end()) {
            own(line);
        }
        line.clear();
    }
    Ok(loaded)
}

/// Orders the aliases of one address, with the most familiar name lowest.
pub(crate) fn rank(name: &str) -> impl Ord + use<> {
    let is_marker = name.ends_with("text_start") || name.ends_with("text_end");
    // A system call without arguments is one function with a name for each ABI.
    let is_foreign = name.starts_with("__ia32_") || name.starts_with("__do_sys_");
    let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
    (is_marker, is_foreign, underscores)
}

/// The functions of the kernel proper.
#[derive(Default)]
pub(crate) struct OwnText {
    /// From `_stext` to `_etext`. Empty if addresses are hidden.
    pub extent: Range<u64>,
    /// Each function's address, and the range of its name in `spellings`.
    functions: Vec<(u64, Range<u32>)>,
    spellings: String,
}

impl OwnText {
    pub fn add(&mut self, line: &Line<'_>) {
        match line.name {
            "_stext" => self.extent.start = line.address,
            "_etext" => self.extent.end = line.address,
            _ => {}
        }
        if line.is_text {
            let start = self.spellings.len() as u32;
            self.spellings.push_str(line.name);
            (self.functions).push((line.address, start..self.spellings.len() as u32));
        }
    }

    pub fn sorted(mut self) -> Self {
        self.functions.sort_by_key(|function| function.0);
        self
    }

    /// Each function's start and name.
    pub fn all(&self) -> impl Iterator<Item = (u64, &str)> {
        let spelling = |at: &Range<u32>| &self.spellings[at.start as usize..at.end as usize];
        self.functions
            .iter()
            .map(move |(start, at)| (*start, spelling(at)))
    }

    /// The function at an address inside `extent`.
    pub fn function(&self, address: u64) -> Option<&str> {
        let before = &self.functions[..self.functions.partition_point(|f| f.0 <= address)];
        let start = before.last()?.0;
        let aliases = before[before.partition_point(|f| f.0 < start)..].iter();
        let names = aliases.map(|(_, at)| &self.spellings[at.start as usize..at.end as usize]);
        names.min_by_key(|name| rank(name))
    }
}
