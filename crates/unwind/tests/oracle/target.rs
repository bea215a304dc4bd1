//! A traced process, as the walker sees one.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::unistd::Pid;
use rootward_elf::{ElfFile, FileOffset};
use rootward_unwind::{Cfi, Code, CodeFile, Ending, FileId, FileRules, Frame, Process};

/// The rules of every file met, by path.
#[derive(Default)]
pub struct Files(HashMap<String, (FileId, Arc<FileRules>)>);

impl Files {
    /// A frame as `FILE ADDRESS`, which is what `addr2line -e` takes.
    pub fn describe(&self, frame: Frame) -> String {
        let Frame::File(id, offset) = frame else {
            return format!("{frame:x?}");
        };
        let (path, rules) = self.by_id(id);
        let address = rules.elf().address_of(offset).unwrap_or_default();
        format!("{:.30} {:#x}", path.rsplit('/').next().unwrap(), address.0)
    }

    #[cfg(target_arch = "x86_64")]
    pub fn has_cfi(&self, frame: Frame) -> bool {
        matches!(frame, Frame::File(id, offset)
            if self.by_id(id).1.table().gap_around(offset).is_none())
    }

    fn by_id(&self, id: FileId) -> (&str, &FileRules) {
        let (path, (_, rules)) = self.0.iter().find(|(_, file)| file.0 == id).unwrap();
        (path, rules)
    }

    fn get(&mut self, path: &str, open: impl FnOnce() -> ElfFile) -> (FileId, Arc<FileRules>) {
        let id = FileId(self.0.len() as u32 + 1);
        let file = self.0.entry(path.into()).or_insert_with(|| {
            let elf = open();
            let table = Cfi::read(&elf).table();
            (id, Arc::new(FileRules::new(elf, table)))
        });
        file.clone()
    }
}

/// A stopped thread's memory, with its mappings as they were when this was made.
pub struct Target {
    memory: File,
    code: Vec<Code>,
}

impl Target {
    pub fn open(thread: Pid, files: &mut Files) -> Option<Self> {
        let memory = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{thread}/mem"))
            .ok()?;
        let maps = std::fs::read_to_string(format!("/proc/{thread}/maps")).ok()?;
        let number = |text| u64::from_str_radix(text, 16).unwrap();
        let mut code = Vec::new();
        for line in maps.lines() {
            let fields: Vec<&str> = line.split_whitespace().collect();
            if !fields[1].contains('x') {
                continue;
            }
            let (start, end) = fields[0].split_once('-').unwrap();
            let range = number(start)..number(end);
            let file = match fields[5..] {
                [path @ "[vdso]"] => Some(files.get(path, || {
                    let mut image = vec![0; (range.end - range.start) as usize];
                    memory.read_exact_at(&mut image, range.start).unwrap();
                    ElfFile::parse(image).unwrap()
                })),
                [path] if path.starts_with('/') => {
                    Some(files.get(path, || ElfFile::parse(File::open(path).unwrap()).unwrap()))
                }
                _ => None,
            };
            let offset = FileOffset(number(fields[2]));
            let file = file.map(|(id, rules)| CodeFile {
                id,
                offset,
                rules: Some(rules),
            });
            code.push(Code {
                range,
                file,
                claims: Vec::new(),
            });
        }
        Some(Self { memory, code })
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.memory.read_exact_at(&mut word, address).ok()?;
        Some(u64::from_le_bytes(word))
    }

    #[cfg_attr(target_arch = "x86_64", expect(dead_code))]
    pub fn write(&self, address: u64, bytes: &[u8]) {
        self.memory.write_all_at(bytes, address).unwrap();
    }

    /// The frame that stands for an address.
    pub fn frame(&self, address: u64) -> Frame {
        match self.code.iter().find(|code| code.range.contains(&address)) {
            Some(Code {
                range,
                file: Some(file),
                ..
            }) => Frame::File(file.id, FileOffset(file.offset.0 + address - range.start)),
            _ => Frame::Anonymous(address),
        }
    }
}

impl Process for Target {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Ending> {
        self.memory
            .read_exact_at(into, address)
            .map_err(|_| Ending::PageAbsent)
    }

    fn code_at(&mut self, address: u64) -> Result<Code, Ending> {
        let code = self.code.iter().find(|code| code.range.contains(&address));
        code.cloned().ok_or(Ending::OutsideCode)
    }
}
