//! Between the model's file offsets and pprof's addresses.

use std::cmp::Reverse;

use super::message::Mapping;
use crate::{CodeKind, Module, Profile, Segment};

/// pprof takes a mapping at 0 to hold ELF addresses, so a position-independent file starts here.
const FILE_ADDRESS: u64 = 1 << 44;
/// The size of a mapping. It is fixed, since pprof merges mappings only if their sizes agree:
/// see its `Mapping.key`.
pub(super) const MAPPING_BYTES: u64 = 1 << 40;

pub(super) fn read_layouts(mappings: &[Mapping], profile: &mut Profile) {
    for (module, mapping) in (0..).zip(mappings) {
        let triples = mapping.segments.as_chunks().0.iter();
        let mut segments = Vec::from_iter(triples.map(|&[offset, address, size]| Segment {
            offset,
            address,
            size,
        }));
        if mapping.has_elf_addresses() {
            segments = vec![Segment::ELF_ADDRESSES];
        }
        if mapping.memory_start != 0 && segments != [Segment::ELF_ADDRESSES] {
            let mapped = Segment {
                offset: mapping.file_offset,
                address: mapping.memory_start,
                size: 0,
            };
            profile.code_offsets.insert(module, mapped.offset);
            (profile.code_addresses).extend(mapped.fixed_address().map(|at| (module, at)));
        }
        if !segments.is_empty() {
            profile.segments.insert(module, segments);
        }
    }
}

/// The offset in its module of a location at `address`.
pub(super) fn offset(mapping: &Mapping, address: u64) -> u64 {
    match (address, mapping.kind) {
        // Another writer has left the address out.
        (0, 0) => 0,
        _ => (address.wrapping_sub(mapping.memory_start)).wrapping_add(mapping.file_offset),
    }
}

/// The inverse of [`offset`].
pub(super) fn address(profile: &Profile, module: Option<u32>, offset: u64) -> u64 {
    let code = module.and_then(|module| Some((module, profile.code_offsets.get(&module)?)));
    let base = code.map_or(0, |(module, &code_offset)| {
        let fixed = profile.code_addresses.get(&module);
        fixed.map_or(FILE_ADDRESS, |address| address.wrapping_sub(code_offset))
    });
    base.wrapping_add(offset)
}

/// The fields of a module's mapping that say where its code lies.
pub(super) fn layout(profile: &Profile, module: u32) -> Mapping {
    let file_offset = profile.code_offsets.get(&module).copied().unwrap_or(0);
    Mapping {
        memory_start: address(profile, Some(module), file_offset),
        memory_limit: match profile.has_elf_addresses(module) {
            true => u64::MAX,
            false => address(profile, Some(module), MAPPING_BYTES),
        },
        file_offset,
        segments: (profile.segments.get(&module).into_iter().flatten())
            .flat_map(|segment| [segment.offset, segment.address, segment.size])
            .collect(),
        ..Mapping::default()
    }
}

/// The main program, which pprof expects as the first mapping. Among several programs, it is the
/// one whose stacks weigh the most.
pub(super) fn program(profile: &Profile) -> Option<usize> {
    let programs = (0..profile.modules.len()).filter(|&at| is_program(&profile.modules[at]));
    let programs = Vec::from_iter(programs);
    if programs.len() < 2 {
        return programs.first().copied();
    }
    // Each module's weight, and the last sample counted for it, so that none counts twice.
    let mut weights = vec![(0u64, usize::MAX); profile.modules.len()];
    for (number, sample) in profile.samples.iter().enumerate() {
        let weight = sample.values.get(profile.default_sample_type);
        let frames = sample.stack.iter();
        for module in frames.filter_map(|&at| profile.locations[at as usize].module) {
            let (sum, last) = &mut weights[module as usize];
            if std::mem::replace(last, number) != number {
                *sum = sum.saturating_add(weight.map_or(0, |it| it.unsigned_abs()));
            }
        }
    }
    programs
        .into_iter()
        .min_by_key(|&at| Reverse(weights[at].0))
}

fn is_program(module: &Module) -> bool {
    let name = module.base_name().trim_end_matches(" (deleted)");
    let is_library = name.ends_with(".so") || name.contains(".so.") || name.ends_with(".node");
    module.kind == CodeKind::Native && !is_library && !name.starts_with('[')
}
