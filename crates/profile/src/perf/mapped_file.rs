//! The files and other bodies of code that perf's mappings name.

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
    pub build_id: String,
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
