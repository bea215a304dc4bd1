//! Files of `START SIZE NAME` lines, with the numbers in hex, as in perf's maps.

use std::collections::BTreeMap;
use std::io::{self, Read};

use rootward_symbols::Unopened;
use rustix::fs::CWD;

use crate::runtimes::map_line::parse_line;

const SIZE_LIMIT: u64 = 64 << 20;

/// Each entry's size and name, keyed by its start.
type Names = BTreeMap<u64, (u64, String)>;

/// The files that have been asked for, each read once.
#[derive(Default)]
pub(super) struct MapFiles(BTreeMap<String, io::Result<Names>>);

impl MapFiles {
    pub(super) fn name(&mut self, path: &str, pid: u32, value: u64) -> Option<&str> {
        let entry = self.0.entry(path.replace("%p", &pid.to_string()));
        let names = entry.or_insert_with_key(|path| read(path)).as_ref().ok()?;
        let (start, (size, name)) = names.range(..=value).next_back()?;
        (value - start < *size).then_some(name)
    }

    /// A warning about the first map file that could not be read.
    pub(super) fn warning(&self) -> Option<String> {
        self.0.iter().find_map(|(path, names)| {
            let error = names.as_ref().err()?;
            Some(format!(
                "cannot read the map {path}, so its frames show as numbers: {error}"
            ))
        })
    }
}

/// The profiled process controls what is at `path`, so this follows no symlink and opens no device.
fn read(path: &str) -> io::Result<Names> {
    let file = Unopened::unfollowed(CWD, path)?.open()?;
    if file.metadata()?.len() > SIZE_LIMIT {
        return Err(io::Error::other("it is over 64 MiB"));
    }
    let mut bytes = Vec::new();
    file.take(SIZE_LIMIT).read_to_end(&mut bytes)?;
    let lines = bytes.split(|&byte| byte == b'\n').filter_map(parse_line);
    Ok(lines
        .map(|(start, size, name)| (start, (size, String::from_utf8_lossy(name).into())))
        .collect())
}
