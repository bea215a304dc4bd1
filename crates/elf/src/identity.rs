//! Identifying a file's contents on any machine, by build ID or hash.

use std::fmt;

use object::LittleEndian as LE;
use object::elf;
use object::read::elf::NoteIterator;
use sha2::{Digest, Sha256};

use crate::{ElfFile, Error, FileOffset, Source};

const NOTES_LIMIT: u64 = 1 << 20;
const BUILD_ID_LIMIT: usize = 128;

/// A note's owner and type.
type NoteKind = (&'static [u8], u32);
const GNU_BUILD_ID: NoteKind = (elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID.0);
const GO_BUILD_ID: NoteKind = (elf::ELF_NOTE_GO, elf::NT_GO_BUILD_ID.0);

/// Identifies a file's contents on any machine.
///
/// As text, a GNU build ID is bare hex, as other tools expect. The rest are `go:ID`
/// and `sha256:HEX`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// The GNU build ID.
    Gnu(Vec<u8>),
    /// The Go toolchain's build ID.
    Go(String),
    /// The first 16 bytes of a SHA-256 over the contents.
    Content([u8; 16]),
}

impl Identity {
    /// Reads back what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once(':') {
            Some(("go", id)) => Some(Self::Go(id.into())),
            Some(("sha256", hash)) => hex::decode(hash).ok()?.try_into().ok().map(Self::Content),
            None if !text.is_empty() => hex::decode(text).ok().map(Self::Gnu),
            _ => None,
        }
    }

    /// Finds the GNU build ID in raw ELF notes, such as those of `/sys/kernel/notes`.
    pub fn in_notes(notes: &[u8]) -> Option<Self> {
        find_note(notes, 4, GNU_BUILD_ID).map(Self::Gnu)
    }

    fn of_contents(source: &Source) -> Result<Self, Error> {
        let mut hasher = Sha256::new();
        source.read_all(|block| hasher.update(block))?;
        let mut hash = [0; 16];
        hash.copy_from_slice(&hasher.finalize()[..16]);
        Ok(Self::Content(hash))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gnu(id) => f.write_str(&hex::encode(id)),
            Self::Go(id) => write!(f, "go:{id}"),
            Self::Content(hash) => write!(f, "sha256:{}", hex::encode(hash)),
        }
    }
}

impl ElfFile {
    /// The GNU build ID, else Go's, else a hash of the contents.
    pub fn identity(&self) -> Result<Identity, Error> {
        if let Some(id) = self.build_id() {
            return Ok(Identity::Gnu(id));
        }
        if let Some(id) = self.note(GO_BUILD_ID) {
            let id = String::from_utf8_lossy(&id);
            return Ok(Identity::Go(id.trim_end_matches('\0').into()));
        }
        Identity::of_contents(self.source())
    }

    /// The GNU build ID, if any. Unlike [`Self::identity`], this never hashes the whole file.
    pub fn build_id(&self) -> Option<Vec<u8>> {
        self.note(GNU_BUILD_ID)
    }

    /// OpenTelemetry's ID for the file: a hash of its first 4 KiB, its last 4 KiB and its length.
    pub fn head_tail_hash(&self) -> Option<[u8; 16]> {
        let size = self.source().size().ok()?;
        let (part, mut hasher) = (size.min(4096), Sha256::new());
        for offset in [0, size - part] {
            hasher.update(self.source().read(FileOffset(offset), part, part).ok()?);
        }
        hasher.update(size.to_be_bytes());
        hasher.finalize().first_chunk().copied()
    }

    /// Searches sections before segments, because a separate debug file's program headers describe
    /// the original file.
    fn note(&self, kind: NoteKind) -> Option<Vec<u8>> {
        let sections = self.sections().iter().filter(|s| s.kind == elf::SHT_NOTE.0);
        let segments = self.segments().iter().filter(|s| s.kind == elf::PT_NOTE.0);
        let mut places = (sections.map(|s| (s.offset, s.size, 4)).take(32))
            .chain(segments.map(|s| (s.offset, s.size, s.align)).take(32));
        places.find_map(|(offset, size, align)| {
            let bytes = self.source().read(offset, size, NOTES_LIMIT).ok()?;
            find_note(&bytes, align, kind)
        })
    }
}

fn find_note(notes: &[u8], align: u64, (owner, kind): NoteKind) -> Option<Vec<u8>> {
    NoteIterator::<elf::FileHeader64<LE>>::new(LE, align, notes)
        .ok()?
        .map_while(Result::ok)
        .find(|note| note.name() == owner && note.n_type(LE).0 == kind)
        .map(|note| note.desc().to_vec())
        .filter(|id| (1..=BUILD_ID_LIMIT).contains(&id.len()))
}
