//! Finds a running runtime's map of code, and checks its own description against what is assumed.

use std::ops::Range;

use serde_json::Value;

use super::abi::*;
use super::methods::{CHUNK_SIZE, CHUNK_TOKENS, TABLE_MODULE};
use crate::runtimes::memory::Memory;

const DESCRIPTION_LIMIT: u64 = 1 << 20;
const MOST_FRAGMENTS: usize = 8;

/// Each release describes more of these than the last. `!` is a type's size.
const ASSUMED: [(&str, u64); 19] = [
    ("MethodDesc/Flags3AndTokenRemainder", 0),
    ("MethodDesc/ChunkIndex", 2),
    ("MethodDesc/Flags", 6),
    ("MethodDescChunk/!", CHUNK_SIZE),
    ("MethodDescChunk/FlagsAndTokenRange", CHUNK_TOKENS),
    ("MethodTable/Module", TABLE_MODULE),
    ("RangeSectionFragment/RangeBegin", DOTNET_FRAGMENT_BEGIN),
    ("RangeSectionFragment/RangeEndOpen", DOTNET_FRAGMENT_END),
    ("RangeSectionFragment/RangeSection", DOTNET_FRAGMENT_SECTION),
    ("RangeSection/Flags", DOTNET_SECTION_FLAGS),
    ("RangeSection/R2RModule", DOTNET_SECTION_MODULE),
    ("RangeSection/HeapList", DOTNET_SECTION_HEAP),
    ("CodeHeapListNode/MapBase", DOTNET_HEAP_BASE),
    ("CodeHeapListNode/HeaderMap", DOTNET_HEAP_MAP),
    ("RealCodeHeader/MethodDesc", DOTNET_HEADER_METHOD),
    ("RealCodeHeader/NumUnwindInfos", DOTNET_HEADER_COUNT),
    ("RealCodeHeader/UnwindInfos", DOTNET_HEADER_FUNCTIONS),
    ("RuntimeFunction/!", DOTNET_FUNCTION_SIZE),
    ("Bucket/Values", 32),
];

/// The JSON behind a `DotNetRuntimeContractDescriptor`.
pub(super) fn description(memory: &Memory, descriptor: u64) -> Option<Value> {
    let [_, flags_and_size, text] = memory.read::<[u64; 3]>(descriptor)?;
    let text = memory.bytes(text, (flags_and_size >> 32).min(DESCRIPTION_LIMIT))?;
    serde_json::from_slice(text.split(|&byte| byte == 0).next()?).ok()
}

/// Where a dynamic method has its name, if all else is as assumed.
pub(super) fn check(description: &Value) -> Result<u64, String> {
    // An offset may come with its field's type.
    let offset = |path: &str| {
        let entry = description["types"].pointer(&format!("/{path}"))?;
        entry.get(0).unwrap_or(entry).as_u64()
    };
    let differs = |(path, assumed): &&(&str, u64)| offset(path).is_some_and(|it| it != *assumed);
    match ASSUMED.iter().find(differs) {
        Some((path, _)) => Err(format!("its {path} is not where .NET 8 to 10 have it")),
        None => offset("DynamicMethodDesc/MethodName").ok_or("it does not describe methods".into()),
    }
}

/// Searches the runtime's variables for the map, which has no symbol. Of its top level, only the
/// first entry is in use. It must lead to the section of one of these addresses of managed code.
pub(super) fn find_code_map(memory: &Memory, variables: Range<u64>, code: &[u64]) -> Option<u64> {
    let bytes = memory.bytes(variables.start, variables.end.checked_sub(variables.start)?)?;
    let words = bytes.as_chunks::<8>().0;
    let used = Vec::from_iter((0..words.len()).filter(|&at| words[at] != [0; 8]));
    let next = used.iter().skip(1).copied().chain([words.len()]);
    let alone = used
        .iter()
        .zip(next)
        .filter(|&(&at, next)| next - at >= 256);
    let mut maps = alone.map(|(&at, _)| variables.start + 8 * at as u64);
    maps.find(|&map| code.iter().any(|&it| holds(memory, map, it).is_some()))
}

fn holds(memory: &Memory, map: u64, address: u64) -> Option<()> {
    let word = |base: u64, offset: u64| memory.read::<u64>(base.wrapping_add(offset));
    let first = (0..DOTNET_MAP_LEVELS).rev().try_fold(map, |node, level| {
        Some(word(node, 8 * (address >> (DOTNET_MAP_SHIFT + 8 * level) & 255))? & !1)
    });
    let mut fragments =
        std::iter::successors(first, |&it| Some(word(it, 0)? & !1)).take(MOST_FRAGMENTS);
    fragments.find_map(|fragment| {
        let section = word(fragment, DOTNET_FRAGMENT_SECTION)?;
        let [begin, end] = memory.read::<[u64; 2]>(section)?;
        (begin == word(fragment, DOTNET_FRAGMENT_BEGIN)? && (begin..end).contains(&address))
            .then_some(())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_field_that_has_moved_is_named() {
        let types = |module| {
            let name = json!({"MethodName": [32, "pointer"]});
            json!({"types": {"MethodTable": {"Module": module}, "DynamicMethodDesc": name}})
        };
        assert_eq!(super::check(&types(24)), Ok(32));
        assert!(
            super::check(&types(32))
                .unwrap_err()
                .contains("MethodTable/Module")
        );
    }
}
