//! What a perf.data leaves to other files: walking its stack copies, and naming generated code.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};

use rootward_perf::{AddressSpace, Bytes, UserState};

use super::facts::{BUILD_IDS, Facts};
use super::file::{FILE_HEADER_BYTES, MAGIC};
use super::mapped_file::MappedFile;
use crate::input::MAX_BYTES;
use crate::{CodeKind, IndexSet};

/// The files around a perf.data.
pub trait Surroundings {
    /// Walks a stack that `perf record --call-graph dwarf` copied.
    fn walk(&self, copy: &StackCopy, code: &MappedCode<'_>) -> Walked;

    /// The name of the generated code at an address.
    fn generated_name(&self, pid: u32, address: u64) -> Option<String>;
}

/// A thread's registers and the top of its stack.
#[derive(Clone, Debug)]
pub struct StackCopy {
    /// In the order of DWARF's numbers, and then the pc.
    pub registers: Vec<Option<u64>>,
    /// From the stack pointer up.
    pub stack: Vec<u8>,
}

impl StackCopy {
    pub(super) fn of(user: UserState<'_>) -> Self {
        Self {
            registers: user.registers().collect(),
            stack: user.stack.into(),
        }
    }
}

/// A stack in user space.
pub struct Walked {
    /// Leaf first. A caller's address lies in its call, and `None` stands for folded recursion.
    pub frames: Vec<Option<u64>>,
    /// Why it is not whole.
    pub cut: Option<&'static str>,
}

/// A process's executable mappings at the time of a sample.
pub struct MappedCode<'a> {
    pub(super) space: &'a AddressSpace<u32>,
    pub(super) files: &'a IndexSet<MappedFile>,
}

impl MappedCode<'_> {
    /// The mapping at an address. Its memory is a number for its file.
    pub fn at(&self, address: u64) -> Option<&rootward_perf::Mapping<u32>> {
        self.space.get(address)
    }

    /// Where the highest mapping ends.
    pub fn end(&self) -> u64 {
        self.space.end()
    }

    /// The file of that number, or `None` for generated code.
    pub fn file(&self, number: u32) -> Option<&MappedFile> {
        Some(&self.files[number as usize]).filter(|it| it.kind == CodeKind::Native)
    }

    /// Whether no other file has had that one's path.
    pub fn is_alone_at_its_path(&self, number: u32) -> bool {
        let path = &self.files[number as usize].path;
        self.files.iter().filter(|it| it.path == *path).count() == 1
    }
}

/// The build IDs that a perf.data lists after its records, by path. It is empty for any other file.
/// The file's position is left as it was.
pub fn listed_build_ids(file: &mut (impl Read + Seek)) -> HashMap<String, String> {
    let Ok(start) = file.stream_position() else {
        return HashMap::new();
    };
    let facts = read_list(file, start).unwrap_or_default();
    let _ = file.seek(SeekFrom::Start(start));
    let unique = facts.build_ids.into_iter().filter(|it| it.1.len() == 1);
    (unique.filter_map(|(path, mut ids)| Some((path, ids.pop_first()?)))).collect()
}

fn read_list(file: &mut (impl Read + Seek), start: u64) -> Option<Facts> {
    let mut read = |offset: u64, size: u64| {
        file.seek(SeekFrom::Start(start.checked_add(offset)?))
            .ok()?;
        let mut bytes = Vec::new();
        let size = Some(size).filter(|&it| it <= MAX_BYTES as u64)?;
        file.take(size).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    };
    let word = |bytes: &[u8], offset| Bytes(bytes).after(offset).ok()?.u64().ok();
    let head = read(0, FILE_HEADER_BYTES).filter(|it| it.starts_with(MAGIC))?;
    (word(&head, 8)? >= FILE_HEADER_BYTES).then_some(())?;
    let present = word(&head, 72).filter(|it| it >> BUILD_IDS & 1 != 0)?;
    let before = u64::from((present & ((1 << BUILD_IDS) - 1)).count_ones());
    let table = word(&head, 40)?.checked_add(word(&head, 48)?)?;
    let entry = read(table.checked_add(16 * before)?, 16)?;
    let (list, mut facts) = (read(word(&entry, 0)?, word(&entry, 8)?)?, Facts::default());
    facts.add_feature(BUILD_IDS, Bytes(&list)).ok()?;
    Some(facts)
}
