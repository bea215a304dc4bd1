//! The tables that a request's samples point into. Entries are unique, and entry 0 is
//! the zero value.

use std::collections::HashMap;
use std::hash::Hash;

use indexmap::IndexSet;
use rootward_profile::{self as model, CodeKind, Language, Segment};

use super::message::{self, AnyValue, Attribute, Function, Line, Link, Location, Mapping, Stack};
use crate::interval::Finished;

/// The segment for code whose layout is unknown. It makes addresses equal to offsets.
const UNPLACED: Segment = Segment {
    offset: 0,
    address: 0,
    size: u64::MAX,
};

struct Table<T>(IndexSet<T>);

impl<T: Default + Hash + Eq> Default for Table<T> {
    fn default() -> Self {
        Self(IndexSet::from([T::default()]))
    }
}

impl<T: Hash + Eq> Table<T> {
    fn index(&mut self, item: T) -> i32 {
        self.0.insert_full(item).0 as i32
    }

    fn into_vec(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

#[derive(Default)]
pub(super) struct Dictionary {
    strings: Table<String>,
    attributes: Table<Attribute>,
    mappings: Table<Mapping>,
    functions: Table<Function>,
    locations: Table<Location>,
    stacks: Table<Stack>,
    /// Caches from the profile's indexes to the dictionary's. A location's key includes its
    /// process's JIT runtime, which decides the frame type.
    known_locations: HashMap<(u32, Option<&'static str>), i32>,
    known_mappings: HashMap<(u32, [u64; 2]), i32>,
    known_functions: HashMap<u32, i32>,
}

impl Dictionary {
    pub(super) fn string(&mut self, text: &str) -> i32 {
        let known = self.strings.0.get_index_of(text);
        known.map_or_else(|| self.strings.index(text.into()), |index| index as i32)
    }

    pub(super) fn attribute(&mut self, key: &str, value: impl Into<AnyValue>) -> i32 {
        let (key, value) = (self.string(key), Some(value.into()));
        self.attributes.index(Attribute { key, value })
    }

    /// `program` is the name of the file that the stack's process runs.
    pub(super) fn stack(&mut self, from: &Finished, stack: &[u32], program: Option<&str>) -> i32 {
        let jit = match program {
            Some("java") => Some("jvm"),
            Some("node" | "nodejs") => Some("v8js"),
            _ => None,
        };
        let locations = stack.iter().map(|&index| {
            let known = self.known_locations.get(&(index, jit)).copied();
            known.unwrap_or_else(|| self.location(from, index, jit))
        });
        let locations = locations.collect();
        self.stacks.index(Stack { locations })
    }

    pub(super) fn finish(self) -> message::Dictionary {
        message::Dictionary {
            mappings: self.mappings.into_vec(),
            locations: self.locations.into_vec(),
            functions: self.functions.into_vec(),
            links: vec![Link {}],
            strings: self.strings.into_vec(),
            attributes: self.attributes.into_vec(),
            stacks: self.stacks.into_vec(),
        }
    }

    /// Adds a location. Its mapping starts at the segment's ELF address, so the address is correct
    /// both as an ELF address and relative to the mapping. Back ends differ in which they assume.
    fn location(&mut self, from: &Finished, index: u32, jit: Option<&'static str>) -> i32 {
        let location = &from.profile.locations[index as usize];
        let mut made = Location::default();
        if let Some(module) = location.module {
            let mut segments = from.profile.segments.get(&module).into_iter().flatten();
            let segment = segments.find(|it| location.offset.wrapping_sub(it.offset) < it.size);
            let segment = segment.unwrap_or(&UNPLACED);
            made.mapping = self.mapping(from, module, segment);
            made.address = segment
                .address
                .wrapping_add(location.offset.wrapping_sub(segment.offset));
        }
        for line in &location.lines {
            made.lines.push(Line {
                function: self.function(&from.profile, line.function),
                line: line.line.into(),
            });
        }
        if let Some(kind) = frame_type(&from.profile, location, jit) {
            made.attributes
                .push(self.attribute("profile.frame.type", kind));
        }
        let made = self.locations.index(made);
        self.known_locations.insert((index, jit), made);
        made
    }

    fn mapping(&mut self, from: &Finished, index: u32, segment: &Segment) -> i32 {
        let place = (index, [segment.offset, segment.size]);
        if let Some(&known) = self.known_mappings.get(&place) {
            return known;
        }
        let module = &from.profile.modules[index as usize];
        let build_id = match module.build_id.split_once(':') {
            Some(("go", id)) => Some(("process.executable.build_id.go", id)),
            None if !module.build_id.is_empty() => {
                Some(("process.executable.build_id.gnu", &*module.build_id))
            }
            _ => None,
        };
        let hash = from
            .hashes
            .get(&(module.path.clone(), module.build_id.clone()));
        let hash = hash.map(|hash| format!("{:032x}", u128::from_be_bytes(*hash)));
        let hash = hash
            .as_deref()
            .map(|hash| ("process.executable.build_id.htlhash", hash));
        let attributes = build_id
            .into_iter()
            .chain(hash)
            .map(|(key, id)| self.attribute(key, id));
        let made = Mapping {
            attributes: attributes.collect(),
            memory_start: segment.address,
            memory_limit: segment.address.saturating_add(segment.size),
            file_offset: segment.offset,
            filename: self.string(&module.path),
        };
        let made = self.mappings.index(made);
        self.known_mappings.insert(place, made);
        made
    }

    fn function(&mut self, profile: &model::Profile, index: u32) -> i32 {
        if let Some(&known) = self.known_functions.get(&index) {
            return known;
        }
        let function = &profile.functions[index as usize];
        let made = Function {
            name: self.string(&function.name),
            system_name: self.string(&function.system_name),
            filename: self.string(&function.file),
        };
        let made = self.functions.index(made);
        self.known_functions.insert(index, made);
        made
    }
}

/// The value of `profile.frame.type`. `None` for markers, and for JIT code of a runtime that we
/// cannot match to one in the semantic conventions.
fn frame_type(
    profile: &model::Profile,
    location: &model::Location,
    jit: Option<&'static str>,
) -> Option<&'static str> {
    let function = location
        .lines
        .last()
        .map(|line| &profile.functions[line.function as usize]);
    let source = function.map_or("", |function| &function.file);
    let managed = match function.and_then(|it| it.language) {
        Some(Language::Python) => Some("cpython"),
        Some(Language::Java) => Some("jvm"),
        Some(Language::JavaScript) => Some("v8js"),
        Some(Language::Perl) => Some("perl"),
        Some(Language::Php) => Some("php"),
        Some(Language::Ruby) => Some("ruby"),
        Some(Language::Erlang) => Some("beam"),
        Some(Language::Dotnet) => Some("dotnet"),
        Some(Language::Lua) => Some("luajit"),
        Some(Language::Haskell) | None => None,
    };
    match profile.modules[location.module? as usize].kind {
        CodeKind::Kernel => Some("kernel"),
        _ if managed.is_some() => managed,
        CodeKind::Jit => jit,
        CodeKind::Native if source.ends_with(".go") => Some("go"),
        CodeKind::Native if source.ends_with(".rs") => Some("rust"),
        CodeKind::Native => Some("native"),
    }
}
