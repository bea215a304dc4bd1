//! Lines of source text, from the paths in a program's debug information.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use rootward_symbols::Unopened;
use rustc_hash::FxHashMap;

const MOST_BYTES_IN_ALL: u64 = 64 << 20;
const MOST_CHARACTERS: usize = 160;
const READABLE_BY_ALL: u32 = 0o004;
const EXTENSIONS: &str =
    "c h cc cpp cxx c++ hh hpp hxx inc inl ipp tcc s asm rs go zig d y l f f90";

pub(super) struct SourceLines {
    program: Option<Metadata>,
    files: FxHashMap<String, Vec<String>>,
    bytes_read: u64,
}

impl SourceLines {
    pub(super) fn of_program(program: &File) -> Self {
        Self {
            program: program.metadata().ok(),
            files: FxHashMap::default(),
            bytes_read: 0,
        }
    }

    pub(super) fn line(&mut self, path: &str, number: u32) -> Option<String> {
        let index = number.checked_sub(1)? as usize;
        if !self.files.contains_key(path) {
            let lines = self.read(path).unwrap_or_default();
            self.files.insert(path.into(), lines);
        }
        self.files[path].get(index).cloned()
    }

    /// Whoever built the program chose the path, so read only source files that belong to the
    /// program's owner or are world-readable. One newer than the program would show wrong lines.
    fn read(&mut self, path: &str) -> Option<Vec<String>> {
        let place = Unopened::at(path).ok()?;
        let real = std::fs::read_link(place.link()).ok()?;
        let extension = real.extension()?;
        EXTENSIONS
            .split(' ')
            .find(|known| extension.eq_ignore_ascii_case(known))?;
        let file = place.open().ok()?;
        let (source, program) = (file.metadata().ok()?, self.program.as_ref()?);
        if (source.uid() != program.uid() && source.mode() & READABLE_BY_ALL == 0)
            || source.mtime() > program.mtime()
            || source.len() > MOST_BYTES_IN_ALL - self.bytes_read
        {
            return None;
        }
        self.bytes_read += source.len();
        let mut bytes = Vec::new();
        file.take(source.len()).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines();
        let shown = |line: &str| {
            line.trim()
                .replace('\t', " ")
                .chars()
                .take(MOST_CHARACTERS)
                .collect()
        };
        Some(lines.map(shown).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_source_code_that_is_older_than_the_program_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| format!("{}/{name}", folder.path().display());
        for name in ["old.C", "secret", "new.c", "program"] {
            fs::write(path(name), "\u{feff}\tone\r\ntwo").unwrap();
        }
        std::os::unix::fs::symlink("secret", path("link.c")).unwrap();
        let later = SystemTime::now() + std::time::Duration::from_secs(60);
        File::open(path("new.c"))
            .unwrap()
            .set_modified(later)
            .unwrap();

        let mut lines = SourceLines::of_program(&File::open(path("program")).unwrap());
        let found = [0, 1, 2, 3].map(|number| lines.line(&path("old.C"), number));
        assert_eq!(found, [None, Some("one".into()), Some("two".into()), None]);
        for name in ["secret", "link.c", "new.c", "missing.c"] {
            assert_eq!(lines.line(&path(name), 1), None, "{name}");
        }
    }
}
