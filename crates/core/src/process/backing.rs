//! What lies behind a live process's mappings.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::remapped::Origin;
use crate::modules::OpenedFile;

pub(crate) type AddressSpace = rootward_perf::AddressSpace<Memory>;
pub(crate) type Mapping = rootward_perf::Mapping<Memory>;

/// What lies behind a mapping.
#[derive(Clone)]
pub(crate) enum Backing {
    File(Arc<OpenedFile>),
    /// A file that was gone before it could be opened.
    Unavailable(Arc<PathBuf>),
    Vdso,
    /// Anonymous memory, with BPF's key for it, or 0 if BPF has not reported it.
    Anonymous(u64),
}

impl Backing {
    #[allow(dead_code, reason = "the runtimes that use it may be removed")]
    pub(crate) fn path(&self) -> Option<&Path> {
        match self {
            Self::File(file) => Some(&file.path),
            Self::Unavailable(path) => Some(path),
            Self::Vdso | Self::Anonymous(_) => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Memory {
    pub(crate) backing: Backing,
    /// The file whose text this mapping is a copy of, if any. It is looked for on first use.
    pub(crate) original: Arc<Origin>,
}

impl From<Backing> for Memory {
    fn from(backing: Backing) -> Self {
        let original = Arc::default();
        Self { backing, original }
    }
}

/// If `seen` is a mapping that is already known, as in a child or a new reading of `/proc`,
/// carries its origin over. The process may be gone before its memory could be compared again.
pub(super) fn recognise(space: &AddressSpace, mut seen: Mapping) -> Mapping {
    if let Some(known) = space
        .get(seen.range.start)
        .filter(|known| known.range == seen.range)
    {
        let is_same = match (&known.backing, &seen.backing) {
            (Backing::Anonymous(_), Backing::Anonymous(_)) => true,
            (Backing::File(old), Backing::File(new)) => {
                Arc::ptr_eq(old, new) && known.offset == seen.offset
            }
            _ => false,
        };
        if is_same {
            seen.memory.original = known.original.clone();
        }
    }
    seen
}
