//! Walks the stack copies in a perf.data, and names its generated code from perf maps.

use std::cell::{LazyCell, OnceCell, RefCell};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rootward_elf::{Architecture, FileOffset, Identity};
use rootward_perf::{AddressSpace, Mapping};
use rootward_profile::{MappedCode, MappedFile, StackCopy, Surroundings, Walked};
use rootward_symbols::{Subject, SymbolLoader, Unopened};
use rootward_unwind::state::{Cursor, REGISTER_FP, REGISTER_SP};
use rootward_unwind::{
    Code, CodeFile, Ending, FileId, Frame, Process, Steps, TableCache, Walker, walk_foreign,
};
use rustc_hash::FxHashMap;

use crate::Naming;
use crate::config::default_cache_dir;
use crate::modules::{Catalog, ModuleFile};
use crate::process::Pages;
use crate::runtimes::{RuntimeOptions, RuntimeSet, parse_map_line};

const BEYOND_COPY: &str = "stack goes beyond perf's copy";
const LARGEST_MAP: u64 = 1 << 30;

/// Gives a mapped file's identity, as text. The flag says that no other file has had its path.
pub type Identities<'a> = &'a dyn Fn(&MappedFile, bool) -> Option<String>;

/// The binaries and the perf maps that belong to one perf.data.
pub struct PerfSurroundings<'a> {
    identities: Identities<'a>,
    /// Where perf maps are looked for.
    folder: Option<PathBuf>,
    naming: &'a Naming,
    loader: OnceCell<SymbolLoader>,
    catalog: Catalog,
    cache: LazyCell<TableCache>,
    runtimes: LazyCell<RuntimeSet>,
    files: RefCell<FxHashMap<u32, Arc<ModuleFile>>>,
    maps: RefCell<FxHashMap<u32, AddressSpace<Arc<str>>>>,
    walker: RefCell<Option<Walker>>,
}

impl<'a> PerfSurroundings<'a> {
    /// Binaries are found as `naming` says, and perf maps in `folder`.
    pub fn new(naming: &'a Naming, identities: Identities<'a>, folder: Option<&Path>) -> Self {
        Self {
            identities,
            folder: folder.map(Into::into),
            naming,
            loader: OnceCell::new(),
            catalog: Catalog::default(),
            cache: LazyCell::new(|| TableCache::new(default_cache_dir())),
            runtimes: LazyCell::new(runtimes_without_heap),
            files: RefCell::default(),
            maps: RefCell::default(),
            walker: RefCell::default(),
        }
    }

    fn open(&self, file: &MappedFile, is_alone: bool) -> Arc<ModuleFile> {
        let identity = (self.identities)(file, is_alone).and_then(|it| Identity::parse(&it));
        let vdso = (file.path == "[vdso]").then(|| self.catalog.vdso());
        if let Some(vdso) = vdso.filter(|it| identity.is_some() && it.identity == identity) {
            return vdso;
        }
        let path = Path::new(&file.path);
        let found = identity.and_then(|identity| {
            let subject = Subject {
                identity: Some(identity.clone()),
                path: path.into(),
                ..Subject::default()
            };
            let program = self
                .loader
                .get_or_init(|| self.naming.loader())
                .load(&subject)
                .program()?
                .clone();
            Some(self.catalog.found(path, identity, program))
        });
        found.unwrap_or_else(|| self.catalog.unusable(path))
    }

    fn read_map(&self, pid: u32) -> Option<AddressSpace<Arc<str>>> {
        let path = self.folder.as_ref()?.join(format!("perf-{pid}.map"));
        let file = Unopened::at(path).ok()?.open().ok()?;
        let mut map = AddressSpace::default();
        for line in BufReader::new(file.take(LARGEST_MAP))
            .split(b'\n')
            .map_while(Result::ok)
        {
            if let Some((start, size, name)) = parse_map_line(&line) {
                let range = start..start.saturating_add(size);
                map.insert(Mapping::new(range, 0, String::from_utf8_lossy(name)));
            }
        }
        Some(map)
    }
}

impl Surroundings for PerfSurroundings<'_> {
    fn walk(&self, copy: &StackCopy, code: &MappedCode<'_>) -> Walked {
        let cursor = Cursor::of_some(copy.registers.iter().copied());
        let foreign = Architecture::with_registers(copy.registers.len())
            .filter(|it| *it != Architecture::NATIVE)
            .map(Architecture::abi);
        let sp = foreign.map_or(REGISTER_SP, |abi| abi.sp.into());
        let sp = copy.registers.get(sp).copied().flatten().unwrap_or(0);
        let fp = cursor.registers[REGISTER_FP];
        let mut recorded = Recorded {
            surroundings: self,
            code,
            pages: Pages::of_copy(sp, fp, &copy.stack),
            bases: Vec::new(),
        };
        let stack = match foreign {
            Some(abi) => walk_foreign(&mut recorded, &abi, &copy.registers),
            None => {
                (self.walker.borrow_mut().get_or_insert_default()).walk(&mut recorded, cursor, &[])
            }
        };
        let frames = stack.frames.iter().filter_map(|frame| match *frame {
            Frame::File(id, offset) => {
                let (_, base) = recorded.bases.iter().find(|it| it.0 == id)?;
                Some(Some(base.wrapping_add(offset.0)))
            }
            Frame::Anonymous(address) => Some(Some(address)),
            Frame::Recursion => Some(None),
            Frame::Item(_) => None,
        });
        Walked {
            frames: frames.collect(),
            cut: match stack.ending {
                Ending::BeyondSnapshot if !stack.is_in_runtime => Some(BEYOND_COPY),
                Ending::BeyondSnapshot => Some("perf.data lacks the runtime's memory"),
                ending => ending.reason(),
            },
        }
    }

    fn generated_name(&self, pid: u32, address: u64) -> Option<String> {
        let mut maps = self.maps.borrow_mut();
        let map = (maps.entry(pid)).or_insert_with(|| self.read_map(pid).unwrap_or_default());
        Some(map.get(address)?.memory.to_string())
    }
}

/// The others keep their frames on the heap, which perf.data lacks, and their native frames are
/// whole without them.
fn runtimes_without_heap() -> RuntimeSet {
    let chosen = "go".parse().or_else(|_| "none".parse()).unwrap_or_default();
    RuntimeSet::new(&RuntimeOptions {
        chosen,
        ..RuntimeOptions::default()
    })
}

/// A process at one sample.
struct Recorded<'a> {
    surroundings: &'a PerfSurroundings<'a>,
    code: &'a MappedCode<'a>,
    pages: Pages,
    /// Where each file that the walk has met has its offset 0.
    bases: Vec<(FileId, u64)>,
}

impl Recorded<'_> {
    fn contents(&self, number: u32) -> Option<Arc<ModuleFile>> {
        let file = self.code.file(number)?;
        let open = || {
            self.surroundings
                .open(file, self.code.is_alone_at_its_path(number))
        };
        Some(
            self.surroundings
                .files
                .borrow_mut()
                .entry(number)
                .or_insert_with(open)
                .clone(),
        )
    }
}

impl Process for Recorded<'_> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Ending> {
        let read = self.pages.read(address, into).or_else(|| {
            let mapping = self.code.at(address)?;
            let offset = FileOffset(address.wrapping_sub(mapping.base()));
            self.contents(mapping.memory)?
                .elf
                .as_ref()?
                .source()
                .read_into(offset, into)
                .ok()
        });
        read.ok_or(Ending::BeyondSnapshot)
    }

    /// The recording's machine may have had addresses of another width than this one's.
    fn code_mask(&self) -> u64 {
        u64::MAX >> (self.code.end() | 1).leading_zeros()
    }

    fn copy_end(&self) -> Option<u64> {
        self.pages.copy_end()
    }

    fn code_at(&mut self, address: u64) -> Result<Code, Ending> {
        let mapping = self.code.at(address).ok_or(Ending::OutsideCode)?;
        let PerfSurroundings {
            cache, runtimes, ..
        } = self.surroundings;
        let file = self.contents(mapping.memory).map(|contents| CodeFile {
            id: contents.id,
            offset: FileOffset(mapping.offset),
            rules: contents.rules(cache, &**runtimes).cloned(),
        });
        self.bases
            .extend(file.as_ref().map(|it| (it.id, mapping.base())));
        Ok(Code {
            range: mapping.range.clone(),
            file,
            claims: Vec::new(),
        })
    }

    fn steps_of(&self, runtime: u32) -> Option<Steps> {
        self.surroundings.runtimes.steps_of(runtime)
    }
}
