//! Symbolizes a stored profile, perhaps on another machine than the one that recorded it.

use std::cell::LazyCell;

use rootward_elf::{ElfAddress, ElfFile, FileOffset, Identity};
use rootward_profile::{CodeKind, Function, Line, Location, Module, Profile, Segment};
use rootward_symbols::{CodeSegment, KernelNames, Subject, demangle};
use rustc_hash::FxHashMap;

use crate::runtimes::{RuntimeOptions, RuntimeSet};
use crate::symbolize::{coverage, lines_of, stand_in};
use crate::{Frames, Naming};

const NO_BUILD_ID: &str =
    "the profile has no build ID for it; with perf, record with --buildid-mmap";
const OTHER_KERNEL: &str = "it is not the running kernel; run `report` where it was recorded";

/// A file's code segments. A profile stores them so that its file offsets can later be turned into
/// the addresses that a debug file uses.
pub(crate) fn stored_segments(elf: &ElfFile) -> Vec<Segment> {
    let stored = CodeSegment::all_of(elf).into_iter().map(|segment| Segment {
        offset: segment.offset.0,
        address: segment.address.0,
        size: segment.size,
    });
    stored.collect()
}

pub(crate) fn name_stored(profile: &mut Profile, naming: &Naming) -> (Frames, Vec<String>) {
    // Some profilers leave demangling to whoever reads their files.
    for function in &mut profile.functions {
        if function.name.is_empty() || function.name == function.system_name {
            function.name =
                demangle(&function.system_name).unwrap_or_else(|| function.name.clone());
        }
    }
    let mut wanting = FxHashMap::<u32, Vec<usize>>::default();
    for (index, location) in profile.locations.iter().enumerate() {
        // Some profilers give a name and no address. With offset 0, no line can be looked up.
        let lacks_line = naming.looks_further() && !has_line(location) && location.offset != 0;
        if let Some(module) = location
            .module
            .filter(|_| lacks_line || !profile.is_named(location))
        {
            wanting.entry(module).or_default().push(index);
        }
    }
    let mut wanting = Vec::from_iter(wanting);
    wanting.sort_unstable();

    let loader = naming.loader();
    let mut known: FxHashMap<Function, u32> = profile.functions.iter().cloned().zip(0..).collect();
    let mut files = FxHashMap::default();
    let kernel: LazyCell<_> = LazyCell::new(KernelNames::load);
    let mut advice = FxHashMap::default();
    let runtimes = RuntimeSet::new(&RuntimeOptions::default());
    let mut stored = Vec::from_iter(runtimes.iter().filter_map(|(_, it)| it.stored_frames()));
    for (module, locations) in wanting {
        let Module {
            path,
            build_id,
            kind,
        } = &profile.modules[module as usize];
        if *kind == CodeKind::Kernel && path == "[kernel]" {
            let trouble = name_kernel(profile, module, &locations, &kernel);
            advice.extend(trouble.map(|text| (module, text)));
            continue;
        } else if *kind == CodeKind::Native && build_id.is_empty() {
            advice.insert(module, NO_BUILD_ID.into());
        }
        let Some(subject) = subject(profile, module) else {
            continue;
        };
        let file = files.entry(module).or_insert(loader.load(&subject));
        if let Some(program) = file.program().filter(|_| subject.segments.is_empty()) {
            profile.set_segments(module, stored_segments(program));
        }
        for index in locations {
            let old = &profile.locations[index];
            let names = stored
                .iter_mut()
                .find_map(|it| it.names(profile, index as u32, file));
            let names = names.unwrap_or_else(|| file.name(FileOffset(old.offset)));
            let is_better = old.lines.is_empty()
                || names
                    .frames
                    .iter()
                    .any(|frame| frame.line != 0 || !profile.is_named(old));
            if is_better {
                let language = profile
                    .frames(index as u32)
                    .find_map(|frame| frame.language);
                let intern = |mut function: Function| {
                    function.language = language;
                    *known.entry(function).or_insert_with_key(|function| {
                        profile.functions.push(function.clone());
                        profile.functions.len() as u32 - 1
                    })
                };
                profile.locations[index].lines =
                    lines_of(names, &profile.modules[module as usize], intern);
            }
        }
    }
    stored.iter().for_each(|it| it.trim(profile));
    profile.prune();
    let frames = coverage(profile, |module| match files.get(&module) {
        Some(file) => file.advice(),
        None => advice.get(&module).cloned(),
    });
    (frames, loader.warnings())
}

/// Symbolizes kernel frames if the running kernel is the recorded one. Otherwise returns why not.
fn name_kernel(
    profile: &mut Profile,
    module: u32,
    locations: &[usize],
    kernel: &LazyCell<KernelNames>,
) -> Option<String> {
    let mut functions = FxHashMap::default();
    for &index in locations {
        if !profile.locations[index].lines.is_empty() {
            continue;
        }
        let frame = kernel.name_offset(profile.locations[index].offset);
        let recorded = Identity::parse(&profile.modules[module as usize].build_id);
        if recorded.is_none() {
            return Some(NO_BUILD_ID.into());
        } else if frame.identity != recorded {
            return kernel.advice().or(Some(OTHER_KERNEL.into()));
        }
        let function = frame.name.map(|name| {
            *functions.entry(name).or_insert_with_key(|name| {
                profile.functions.push(Function {
                    system_name: name.clone(),
                    ..stand_in(name.clone())
                });
                profile.functions.len() as u32 - 1
            })
        });
        profile.locations[index]
            .lines
            .extend(function.map(|function| Line { function, line: 0 }));
    }
    None
}

fn has_line(location: &Location) -> bool {
    location.lines.iter().any(|line| line.line != 0)
}

fn subject(profile: &Profile, index: u32) -> Option<Subject> {
    let module = Some(&profile.modules[index as usize]).filter(|m| m.kind == CodeKind::Native)?;
    let segments = profile
        .segments
        .get(&index)
        .into_iter()
        .flatten()
        .map(|segment| CodeSegment {
            offset: FileOffset(segment.offset),
            address: ElfAddress(segment.address),
            size: segment.size,
        });
    Some(Subject {
        identity: Some(Identity::parse(&module.build_id)?),
        path: module.path.as_str().into(),
        segments: segments.collect(),
        ..Subject::default()
    })
}
