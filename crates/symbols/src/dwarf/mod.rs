//! Inlined calls and source lines, from DWARF.
//!
//! A unit is read when an address first falls in it, and reduced to small tables. The rest of the
//! file is never read, so memory follows the profile and not the size of the program.

mod image;
mod lines;
mod names;
mod scopes;
mod signature;
mod split;
mod unit;
mod window;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use gimli::{DebugAranges, DebugInfo, LittleEndian};
use rootward_elf::ElfFile;
use rustc_hash::FxHashMap;

use crate::Frame;
use crate::demangle::shorten;
use crate::range_map::RangeMap;
use image::{Image, MAIN, Place, Sections};
use lines::Lines;
use scopes::Scopes;
pub(crate) use split::SplitFiles;
use unit::{Root, Unit};
use window::Window;

/// The most frames that one address gets.
const INLINE_LIMIT: usize = 1024;
/// Enough of a unit to hold its first entry.
const ROOT_SIZE: u64 = 16 << 10;
/// How much DWARF is searched for the inlined calls of a function, which takes about a second.
const SEARCHED_BYTES: u64 = 16 << 20;

type Slice<'a> = gimli::EndianSlice<'a, LittleEndian>;

fn slice(bytes: &[u8]) -> Slice<'_> {
    Slice::new(bytes, LittleEndian)
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    File(#[from] rootward_elf::Error),
    #[error(transparent)]
    Format(#[from] gimli::Error),
    #[error("it points outside its section")]
    OutOfBounds,
    #[error("it takes far more work than its size explains")]
    TooCostly,
    #[error("the file changed while it was read")]
    Changed,
    #[error("{0:?} is missing or from another build; pass its directory with --debug-dir")]
    NoSplitFile(PathBuf),
}

impl Error {
    pub fn advice(&self) -> String {
        format!("some inlined calls and lines are unknown, as its DWARF is unusable ({self})")
    }
}

/// What is kept of a unit.
#[derive(Default)]
struct Tables {
    root: Root,
    scopes: Scopes,
}

pub(crate) struct Dwarf {
    images: Vec<Image>,
    split_files: SplitFiles,
    /// The file's executable sections.
    code: RangeMap<()>,
    /// The unit of the main image at each address.
    unit_at: RangeMap<u32>,
    units: FxHashMap<(u16, usize), Arc<Tables>>,
    /// For each unit with code: its scopes (from its split unit, if it has one) and its line table.
    code_units: FxHashMap<u32, Arc<(Arc<Tables>, Lines)>>,
    functions: FxHashMap<Place, Frame>,
    paths: FxHashMap<[Option<Place>; 3], String>,
    trouble: Option<Error>,
}

impl Dwarf {
    pub fn new(elf: &ElfFile, shared: Option<&ElfFile>, split: SplitFiles) -> Result<Self, Error> {
        let shared = shared.map(|elf| Image::new(Sections::of(elf, "")?));
        let code = (elf.sections().iter()).filter(|s| s.flags & object::elf::SHF_EXECINSTR.0 != 0);
        let code = code.map(|s| (s.address.0..s.address.0.saturating_add(s.size), ()));
        let mut dwarf = Self {
            images: vec![
                Image::new(Sections::of(elf, "")?)?,
                shared.transpose()?.unwrap_or_default(),
            ],
            split_files: split,
            code: RangeMap::new(&code.collect::<Vec<_>>()),
            unit_at: RangeMap::default(),
            units: FxHashMap::default(),
            code_units: FxHashMap::default(),
            functions: FxHashMap::default(),
            paths: FxHashMap::default(),
            trouble: None,
        };
        dwarf.index_units(Window::of_section(elf, ".debug_aranges")?.whole()?);
        Ok(dwarf)
    }

    /// The first thing that went wrong so far.
    pub fn trouble(&self) -> Option<&Error> {
        self.trouble.as_ref()
    }

    /// The frames at `address`, innermost first. A function that is not known has an empty name.
    pub fn frames(&mut self, address: u64) -> Vec<Frame> {
        let Some(index) = self.unit_at.get(address) else {
            return Vec::new();
        };
        let (tables, lines) = &*self.code_unit(index);
        let (mut file, mut line) = lines.find(address).unwrap_or((u32::MAX, 0));
        let mut next = tables.scopes.innermost.get(address);
        let mut frames = Vec::new();
        loop {
            let scope = next.map(|index| tables.scopes.scopes[index as usize]);
            let function = scope.and_then(|scope| scope.function);
            frames.push(Frame {
                file: self.path(lines.file(file)),
                line,
                ..function.map(|at| self.function(at)).unwrap_or_default()
            });
            match scope.filter(|scope| scope.caller.is_some()) {
                Some(_) if frames.len() == INLINE_LIMIT => return Vec::new(),
                Some(call) => (next, file, line) = (call.caller, call.call_file, call.call_line),
                None => return frames,
            }
        }
    }

    /// The source file of the unit that has code at `address`.
    pub fn unit_path(&mut self, address: u64) -> Option<String> {
        let root = self.code_unit(self.unit_at.get(address)?).0.root;
        Some(self.path([root.directory, Some(root.name?), None]))
    }

    /// Whether a call of the function of this name was inlined. The search starts in the unit that
    /// has code at `near`, and does not reach all of a large file.
    pub fn inlines(&mut self, name: &str, near: Option<u64>) -> bool {
        let units = &self.images[usize::from(MAIN)].units;
        let others =
            (units.iter().zip(0..)).take_while(|(unit, _)| unit.bytes.end <= SEARCHED_BYTES);
        let others = others.filter_map(|(unit, index)| unit.may_hold_code.then_some(index));
        let own = near.and_then(|address| self.unit_at.get(address));
        let searched = Vec::from_iter(own.into_iter().chain(others));
        searched.into_iter().any(|index| {
            let tables = self.unit(MAIN, index as usize);
            let tables = self.split_half(&tables.root).unwrap_or(tables);
            let calls = tables.scopes.scopes.iter().filter(|it| it.caller.is_some());
            (calls.filter_map(|call| call.function)).any(|at| self.function(at).name == name)
        })
    }

    /// Tests whether a range starts in an executable section. Linkers move the ranges of discarded
    /// code to address 0, and a long one can then overlap real code.
    fn is_code(&self) -> impl Fn(&Range<u64>) -> bool {
        |range| !range.is_empty() && self.code.get(range.start).is_some()
    }

    /// Takes each unit's addresses from `.debug_aranges`, or else from its first entry.
    fn index_units(&mut self, aranges: &[u8]) {
        let main = &self.images[usize::from(MAIN)];
        let mut ranges = Vec::new();
        let mut unlisted: Vec<_> = main.units.iter().map(|unit| unit.may_hold_code).collect();
        let mut headers = DebugAranges::new(aranges, LittleEndian).headers();
        while let Ok(Some(header)) = headers.next() {
            let Some(index) = main.unit_at(header.debug_info_offset().0 as u64) else {
                continue;
            };
            let mut entries = header.entries();
            while let Some(entry) = entries.next().transpose() {
                match entry.map(|entry| entry.range()) {
                    Ok(range) => ranges.push((range.begin..range.end, index as u32)),
                    Err(_) => continue,
                }
                unlisted[index] = false;
            }
        }
        for index in (0..unlisted.len()).filter(|&index| unlisted[index]) {
            let result = self.with_root(index, |unit| {
                unit.ranges(&unit.extent, |range| ranges.push((range, index as u32)))
            });
            self.keep_trouble(result);
        }
        ranges.retain(|(range, _)| self.is_code()(range));
        // Several units may claim one copy of an inline function. Linkers keep the first one's.
        ranges.sort_by_key(|&(_, index)| std::cmp::Reverse(index));
        self.unit_at = RangeMap::new(&ranges);
    }

    /// Calls `read` with a unit of the main image, of which only the first entry is read.
    fn with_root<T>(
        &self,
        index: usize,
        read: impl FnOnce(&Unit<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let image = &self.images[usize::from(MAIN)];
        let span = &image.units[index];
        let Range { start, end } = span.bytes;
        let mut bytes = (image
            .sections
            .info
            .read(start, ROOT_SIZE.min(end - start))?)
        .into_owned();
        let header = image::header_of_prefix(&mut bytes)?;
        let table = image.abbreviations(span.abbreviations)?;
        read(&Unit::new(&self.images, MAIN, start, header, &table, None)?)
    }

    fn read_unit(&self, id: u16, index: usize, skeleton: Option<&Root>) -> Result<Tables, Error> {
        let image = &self.images[usize::from(id)];
        let span = &image.units[index];
        let Range { start, end } = span.bytes;
        let bytes = image.sections.info.read(start, end - start)?;
        let header = DebugInfo::new(&bytes, LittleEndian).units().next()?;
        let header = header.ok_or(Error::OutOfBounds)?;
        let table = image.abbreviations(span.abbreviations)?;
        let mut unit = Unit::new(&self.images, id, start, header, &table, skeleton)?;
        Ok(Tables {
            scopes: Scopes::read(&mut unit, &self.is_code())?,
            root: unit.root,
        })
    }

    /// A unit that cannot be read is an empty one.
    fn unit(&mut self, image: u16, index: usize) -> Arc<Tables> {
        if let Some(tables) = self.units.get(&(image, index)) {
            return tables.clone();
        }
        let tables = self.read_unit(image, index, None);
        let tables = Arc::new(self.keep_trouble(tables).unwrap_or_default());
        self.units.insert((image, index), tables.clone());
        tables
    }

    fn code_unit(&mut self, index: u32) -> Arc<(Arc<Tables>, Lines)> {
        if let Some(unit) = self.code_units.get(&index) {
            return unit.clone();
        }
        let tables = self.unit(MAIN, index as usize);
        let lines = self.with_root(index as usize, |unit| Lines::read(unit, &self.is_code()));
        let lines = self.keep_trouble(lines).unwrap_or_default();
        let unit = Arc::new((self.split_half(&tables.root).unwrap_or(tables), lines));
        self.code_units.insert(index, unit.clone());
        unit
    }

    /// Loads the split unit that a skeleton stands for, as an image of its own.
    fn split_half(&mut self, skeleton: &Root) -> Option<Arc<Tables>> {
        let id = skeleton.split_id?;
        let path = PathBuf::from(self.path([skeleton.directory, skeleton.split_path, None]));
        let image_id = u16::try_from(self.images.len()).ok()?;
        for sections in self.split_files.candidates(id, &path) {
            let Ok(image) = Image::new(sections) else {
                continue;
            };
            let Some(index) = image.units.iter().position(|unit| unit.may_hold_code) else {
                continue;
            };
            self.images.push(image);
            let tables = self.read_unit(image_id, index, Some(skeleton)).ok();
            if let Some(tables) = tables.filter(|t| t.root.split_id == Some(id)).map(Arc::new) {
                self.units.insert((image_id, index), tables.clone());
                return Some(tables);
            }
            self.images.pop();
        }
        self.keep_trouble(Err(Error::NoSplitFile(path)))
    }

    fn path(&mut self, parts: [Option<Place>; 3]) -> String {
        if let Some(path) = self.paths.get(&parts) {
            return path.clone();
        }
        let path: PathBuf = (parts.iter().filter_map(|part| self.string((*part)?))).collect();
        let mut path = path.to_string_lossy().into_owned();
        shorten(&mut path);
        self.paths.insert(parts, path.clone());
        path
    }

    fn string(&mut self, place: Place) -> Option<String> {
        let string = self.images[usize::from(place.image)].string(place);
        self.keep_trouble(string).filter(|text| !text.is_empty())
    }

    fn keep_trouble<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result
            .map_err(|error| self.trouble.get_or_insert(error))
            .ok()
    }
}
