//! Symbolizes one file, from its symbol tables, its DWARF and Go's function table.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use rootward_elf::{ElfFile, FileOffset, Signature};
use rustc_hash::FxHashMap;

use crate::clones::{Piece, has_other_parameters, split_clone};
use crate::demangle::{shown_name, without_version};
use crate::dwarf::{Dwarf, SplitFiles};
use crate::function_bounds::FunctionBounds;
use crate::go::GoTable;
use crate::locate::Files;
use crate::root::RootedPath;
use crate::symbol_table::{self, SymbolId, SymbolTable};
use crate::{CodeSegment, Subject, advice, folding, plt, vdso};

/// One function at an address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// The name to show: demangled, and without parameters, hash, version or clone suffix.
    pub name: String,
    /// The name as the file spells it.
    pub system_name: String,
    /// The source file, or empty.
    pub file: String,
    /// The source line, or 0.
    pub line: u32,
}

/// What is known of one address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    /// Innermost first: all but the last are inlined. Empty if the code has no name.
    pub frames: Vec<Frame>,
    /// Where the function starts, if it has no name and an FDE covers it.
    pub function_start: Option<FileOffset>,
}

/// A function in a symbol table.
#[derive(Clone, Debug)]
pub struct Defined {
    /// Where it starts.
    pub offset: FileOffset,
    /// Its name as a [`Frame`] shows it.
    pub name: String,
    /// Its name as the file spells it.
    pub system_name: String,
    /// Whether it is an IFUNC resolver, which only chooses the function of that name.
    pub indirect: bool,
    /// Which piece of the function it is.
    pub piece: Piece,
}

/// Symbolizes the offsets of one file.
pub struct FileNames {
    home: RootedPath,
    segments: Vec<CodeSegment>,
    program: Option<ElfFile>,
    debug: Option<ElfFile>,
    symbols: SymbolTable,
    symbol_frames: FxHashMap<SymbolId, Frame>,
    dwarf: Option<Dwarf>,
    go: Option<GoTable>,
    bounds: OnceCell<FunctionBounds>,
    stub_sections: Vec<Range<u64>>,
    stubs: OnceCell<plt::Stubs>,
    spellings: OnceCell<HashSet<Box<str>>>,
    /// In Go, `main.cold` is a function of its own and not a part of `main`.
    is_go: bool,
    linker_may_fold: bool,
    has_servers: bool,
    trouble: Option<String>,
}

impl FileNames {
    pub(crate) fn new(subject: &Subject, files: Files) -> Self {
        let Files {
            program,
            debug,
            mut trouble,
            ..
        } = files;
        let home = RootedPath {
            root: subject.root.clone(),
            path: subject.path.clone(),
        };
        let segments = match &program {
            Some(program) if subject.segments.is_empty() => CodeSegment::all_of(program),
            _ => subject.segments.clone(),
        };
        if segments.is_empty() && debug.is_some() {
            trouble = Some(
                "its debug file was found, but the profile does not say where its code lies, \
                 so the program is needed too"
                    .into(),
            );
        }

        let sources = || debug.iter().map(|found| &found.elf).chain(&program);
        let mut symbols = symbol_table::Builder::default();
        let mut results: Vec<_> = program.iter().map(|p| symbols.add_dynamic(p)).collect();
        results.extend(sources().map(|elf| symbols.add_full(elf)));
        if let Some(error) = results.into_iter().find_map(Result::err) {
            trouble = Some(format!("its symbols are unreadable ({error})"));
        }
        let is_go = (sources().flat_map(ElfFile::sections)).any(|s| s.name == ".noptrdata");

        let linker_may_fold = sources().any(folding::linker_may_fold);

        let with_dwarf = debug
            .as_ref()
            .filter(|d| d.elf.section(".debug_info").is_some());
        let dwarf = with_dwarf.and_then(|debug| {
            let split = SplitFiles::new(home.clone(), debug.place.clone(), files.debug_dirs);
            Dwarf::new(&debug.elf, files.shared.as_ref(), split)
                .map_err(|error| trouble = Some(error.advice()))
                .ok()
        });
        let go = program.as_ref().filter(|_| is_go);
        let go = go.and_then(GoTable::read);
        let stub_sections = program.iter().flat_map(plt::sections);
        let names = Self {
            home,
            segments,
            stub_sections: stub_sections
                .map(|s| s.address.0..s.address.0.saturating_add(s.size))
                .collect(),
            program,
            debug: debug.map(|found| found.elf),
            symbols: symbols.build(),
            symbol_frames: FxHashMap::default(),
            dwarf,
            go,
            bounds: OnceCell::new(),
            stubs: OnceCell::new(),
            spellings: OnceCell::new(),
            is_go,
            linker_may_fold,
            has_servers: files.has_servers,
            trouble,
        };
        // A stripped file is sure to need its FDEs, so read them now: loading may run
        // in the background.
        if !names.symbols.complete {
            names.bounds();
        }
        names
    }

    /// Symbolizes the code at `offset`. For a caller, pass an offset inside the call instruction.
    pub fn name(&mut self, offset: FileOffset) -> Names {
        let Some(address) = self.address_of(offset) else {
            return Names::default();
        };
        let frames = self.frames(address);
        let function = frames.is_empty().then(|| self.bounds().function(address));
        let function_start = (function.flatten())
            .and_then(|f| self.segments.iter().find_map(|s| s.offset_of(f.start)));
        Names {
            frames,
            function_start,
        }
    }

    /// The program itself, if it was found.
    pub fn program(&self) -> Option<&ElfFile> {
        self.program.as_ref()
    }

    /// The outermost function at `offset` as DWARF has it, whatever the symbols say.
    pub fn described(&mut self, offset: FileOffset) -> Option<Frame> {
        let address = self.address_of(offset)?;
        self.dwarf.as_mut()?.frames(address).pop()
    }

    /// The source file whose compilation made the code at `offset`, as DWARF has it.
    pub fn unit_path(&mut self, offset: FileOffset) -> Option<String> {
        let address = self.address_of(offset)?;
        self.dwarf.as_mut()?.unit_path(address)
    }

    /// What is known of how the function that starts at `offset` is called.
    pub fn signature(&mut self, offset: FileOffset) -> Option<Signature> {
        let address = self.address_of(offset)?;
        let described = self.dwarf.as_mut().and_then(|it| it.signature(address));
        let mut signature = described.unwrap_or_default();
        let symbol = self.symbol(address).map(|it| it.system_name);
        signature.is_altered |= symbol.is_some_and(|it| has_other_parameters(&it));
        Some(signature)
    }

    /// The spelling of the first symbol that starts after `offset`.
    pub fn symbol_after(&self, offset: FileOffset) -> Option<String> {
        let address = self.address_of(offset)?;
        Some(self.symbols.name(self.symbols.after(address)?).into())
    }

    /// The address range of the function or cold part at `address`, from its symbol or
    /// else its FDE.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        (self.symbols.extent(address))
            .or_else(|| self.go.as_ref()?.extent(address))
            .or_else(|| self.bounds().function(address))
    }

    /// Every function in the symbol tables or in Go's function table.
    pub fn functions(&self) -> impl Iterator<Item = Defined> {
        let symbols = self.symbols.all().map(|(address, spelling, indirect)| {
            let (name, piece) = self.as_in_source(address, &spelling);
            (
                address,
                name,
                without_version(&spelling).into(),
                indirect,
                piece,
            )
        });
        let go = self.go.iter().flat_map(GoTable::functions);
        let go = go.map(|(address, name)| (address, name.clone(), name, false, Piece::Whole));
        (symbols.chain(go)).filter_map(|(address, name, system_name, indirect, piece)| {
            Some(Defined {
                offset: self.segments.iter().find_map(|s| s.offset_of(address))?,
                name,
                system_name,
                indirect,
                piece,
            })
        })
    }

    /// The functions that share the code at `offset` by identical code folding. Empty
    /// if only one does.
    pub fn functions_at(&self, offset: FileOffset) -> Vec<String> {
        let id = self
            .address_of(offset)
            .and_then(|it| self.symbols.find(it, || self.bounds()));
        let mut names = id.map(|id| self.rivals(id)).unwrap_or_default();
        if let Some(id) = id.filter(|_| !names.is_empty()) {
            names.push(shown_name(&self.symbols.name(id)));
        }
        names
    }

    /// Whether Go's compiler made the code at `offset`.
    pub fn is_go(&self, offset: FileOffset) -> bool {
        let table = self.go.as_ref().zip(self.address_of(offset));
        table.is_some_and(|(go, address)| go.extent(address).is_some())
    }

    /// Whether any call of the function is known to be inlined. `at` is its out-of-line
    /// code, if any.
    pub fn is_inlined(&mut self, name: &str, at: Option<FileOffset>) -> bool {
        let near = at.and_then(|offset| self.address_of(offset));
        match (&self.go, &mut self.dwarf) {
            (Some(go), _) => go.inlines(name),
            (_, Some(dwarf)) => dwarf.inlines(name, near),
            _ => false,
        }
    }

    /// Why names are missing and how to get them. It leaves out the file's own path.
    ///
    /// Call it after symbolizing, since some trouble shows only then. It may read the package
    /// database, so call it only for the files that matter.
    pub fn advice(&self) -> Option<String> {
        let remedy = || advice::how_to_get_names(&self.home, self.has_servers);
        if self.is_vdso() && self.program.is_some() {
            None
        } else if let Some(trouble) = &self.trouble {
            Some(format!("{trouble}: {}", remedy()))
        } else if let Some(dwarf) = &self.dwarf {
            dwarf.trouble().map(|error| error.advice())
        } else if self.symbols.complete || self.go.is_some() {
            None
        } else {
            Some(format!("it is stripped: {}", remedy()))
        }
    }

    fn address_of(&self, offset: FileOffset) -> Option<u64> {
        self.segments.iter().find_map(|s| s.address_of(offset))
    }

    /// A symbol's name in the source, and which piece of that function it is. Zig and others join
    /// names with dots, so `pool.cold` is a cold part only if there is also a `pool`.
    fn as_in_source(&self, address: u64, spelling: &str) -> (String, Piece) {
        let is_go = match &self.go {
            Some(go) => go.extent(address).is_some(),
            None => self.is_go && !spelling.starts_with('_'),
        };
        let is_orphan = |parent| {
            let all =
                || HashSet::from_iter(self.symbols.all().map(|it| without_version(&it.1).into()));
            self.symbols.complete && !self.spellings.get_or_init(all).contains(parent)
        };
        let parent = spelling.strip_suffix(".cold");
        if is_go || !spelling.starts_with('_') && parent.is_some_and(is_orphan) {
            return (spelling.trim_end_matches(".abi0").into(), Piece::Whole);
        }
        (
            shown_name(spelling),
            split_clone(without_version(spelling)).1,
        )
    }

    fn rivals(&self, id: SymbolId) -> Vec<String> {
        let others = self.symbols.neighbours(id);
        folding::rivals(&self.symbols.name(id), others, self.linker_may_fold)
    }

    fn frames(&mut self, address: u64) -> Vec<Frame> {
        if let Some(stub) = self.stub(address) {
            return vec![stub];
        }
        if let Some(frames) = self.go.as_ref().and_then(|go| go.frames(address)) {
            return frames;
        }
        let mut frames = (self.dwarf.as_mut()).map_or_else(Vec::new, |dwarf| dwarf.frames(address));
        // The symbol names the outermost frame, since only symbols know a function's public alias.
        if let Some(symbol) = self.symbol(address) {
            let outer = frames.pop().unwrap_or_default();
            let is_mangled = symbol.name.starts_with("_Z") && !outer.name.is_empty();
            frames.push(Frame {
                name: if is_mangled { outer.name } else { symbol.name },
                system_name: symbol.system_name,
                ..outer
            });
        }
        if frames.last().is_some_and(|outer| outer.name.is_empty()) {
            frames.clear();
        }
        frames.retain(|frame| !frame.name.is_empty());
        frames
    }

    fn symbol(&mut self, address: u64) -> Option<Frame> {
        let id = self.symbols.find(address, || self.bounds()).or_else(|| {
            let vdso = self.program.as_ref().filter(|_| self.is_vdso())?;
            vdso::stub_for(address, vdso, &self.symbols, self.bounds())
        })?;
        if let Some(frame) = self.symbol_frames.get(&id) {
            return Some(frame.clone());
        }
        let spelling = self.symbols.name(id);
        let (name, _) = self.as_in_source(address, &spelling);
        let frame = Frame {
            name: folding::doubtful_name(name, &self.rivals(id)),
            system_name: without_version(&spelling).into(),
            ..Frame::default()
        };
        self.symbol_frames.insert(id, frame.clone());
        Some(frame)
    }

    fn stub(&self, address: u64) -> Option<Frame> {
        self.stub_sections.iter().find(|s| s.contains(&address))?;
        let program = self.program.as_ref()?;
        let stubs = self.stubs.get_or_init(|| plt::Stubs::read(program));
        let callee = stubs.callee(address, &self.symbols)?;
        Some(Frame {
            name: format!("{}@plt", shown_name(&callee)),
            system_name: format!("{}@plt", without_version(&callee)),
            ..Frame::default()
        })
    }

    fn bounds(&self) -> &FunctionBounds {
        (self.bounds).get_or_init(|| FunctionBounds::read(self.program.iter().chain(&self.debug)))
    }

    fn is_vdso(&self) -> bool {
        self.home.path == Path::new(vdso::PATH)
    }
}
