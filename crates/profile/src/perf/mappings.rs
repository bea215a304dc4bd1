//! Which file each address of a process, or of the kernel, lay in.

use std::collections::BTreeMap;

use crate::CodeKind;

/// A body of code that perf saw mapped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MappedFile {
    /// Its path as the target saw it.
    pub path: String,
    /// Its inode number, or 0.
    pub inode: u64,
    pub(super) kind: CodeKind,
    /// Empty, unless it came with the mapping.
    pub(super) build_id: String,
    /// The name of a BPF program, which is one function.
    pub(super) function: Option<String>,
}

impl MappedFile {
    pub(super) fn new(path: String, kind: CodeKind) -> Self {
        Self {
            path,
            inode: 0,
            kind,
            build_id: String::new(),
            function: None,
        }
    }
}

/// Turns any of perf's names for the kernel or a module into ours, such as `[kernel]` or `[ext4]`.
pub(super) fn kernel_module(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or(path);
    match name.split_once(".ko") {
        Some((module, _)) => format!("[{}]", module.replace('-', "_")),
        None if name.starts_with("[kernel.kallsyms]") || name.starts_with("vmlinux") => {
            "[kernel]".into()
        }
        None => name.into(),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Mapping<File = u32> {
    pub end: u64,
    /// The file offset of its start.
    pub offset: u64,
    pub file: File,
}

/// Mappings by their starts. None overlap.
#[derive(Clone, Default)]
pub(super) struct Mappings(BTreeMap<u64, Mapping>);

impl Mappings {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds a mapping, in place of the parts of others that it covers.
    pub fn insert(&mut self, start: u64, new: Mapping) {
        if start >= new.end {
            return;
        }
        while let Some((&old_start, &old)) = self.0.range(..new.end).next_back()
            && old.end > start
        {
            self.0.remove(&old_start);
            if old.end > new.end {
                let offset = old.offset.wrapping_add(new.end - old_start);
                self.0.insert(new.end, Mapping { offset, ..old });
            }
            if old_start < start {
                self.0.insert(old_start, Mapping { end: start, ..old });
            }
        }
        self.0.insert(start, new);
    }

    /// The file at an address, and the offset in it.
    pub fn find(&self, address: u64) -> Option<(u32, u64)> {
        let (start, mapping) = self.0.range(..=address).next_back()?;
        (address < mapping.end)
            .then(|| (mapping.file, mapping.offset.wrapping_add(address - start)))
    }
}
