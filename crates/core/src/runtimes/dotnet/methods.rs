//! Goes from a method's code to its row in an assembly's metadata. The offsets that move between
//! releases are not all described, so they are found by what they point to.

use std::sync::Arc;

use memchr::memmem;
use rootward_unwind::state::BLOCK_SIZE;
use rustc_hash::FxHashMap;

use super::abi::{DOTNET_FUNCTION_SIZE, DotnetQuestion};
use super::metadata::Metadata;
use crate::runtimes::memory::Memory;

/// A `MethodDescChunk` starts with its `MethodTable`, and its methods follow it.
pub(super) const CHUNK_SIZE: u64 = 24;
pub(super) const CHUNK_TOKENS: u64 = 18;
pub(super) const TABLE_MODULE: u64 = 24;
const TOKEN_BITS: u64 = 12;
/// The kind of a method that has no metadata, in the low bits of its flags.
const DYNAMIC: u64 = 7;
/// In .NET 8, the flag of a generic class that another module than its own has loaded. Its own is
/// then in one of the optional words of its `MethodTable`.
const HAS_MODULE_OVERRIDE: u16 = 0x10;
const OPTIONAL_WORDS: u64 = 48;

/// The most bytes between the start of an assembly's metadata and its name.
const METADATA_LIMIT: u64 = 128 << 20;
const MOST_MODULES: usize = 1 << 14;
const MOST_HANDLERS: u64 = 256;
const MOST_PROBES: usize = 64;

#[derive(Default)]
pub(super) struct Methods {
    /// By `Module`, with the address of its name there.
    modules: FxHashMap<u64, (u64, Option<Arc<Metadata>>)>,
    /// The word of a `Module` that has its name.
    name_word: Option<usize>,
    /// The word of a `Module` that has its `ReadyToRunInfo`, and that one's map of entry points.
    entries_words: Option<[usize; 2]>,
}

impl Methods {
    pub(super) fn name(
        &mut self,
        memory: &Memory,
        dynamic_name: u64,
        asked: &DotnetQuestion,
    ) -> Option<String> {
        let method = match asked.method {
            0 => self.precompiled(memory, asked)?,
            method => method,
        };
        let word = memory.read::<u64>(method)?;
        if asked.method != 0 && (word ^ asked.method_word) & 0xff_0fff != 0 {
            return None;
        }
        if word >> 48 & 7 == DYNAMIC {
            return memory.c_string(memory.read(method.wrapping_add(dynamic_name))?);
        }
        let chunk = method.checked_sub(CHUNK_SIZE + 8 * (word >> 16 & 0xff))?;
        let low = |bits: u64| bits % (1 << TOKEN_BITS);
        let row = low(memory.number(chunk + CHUNK_TOKENS, 2)?) << TOKEN_BITS | low(word);
        let module = module_of(memory, memory.read(chunk)?, dynamic_name)?;
        let read = |address, size| memory.bytes(address, size);
        self.metadata(memory, module)?.method(&read, row as u32)
    }

    /// A handler comes after its method, and has no entry point.
    fn precompiled(&mut self, memory: &Memory, asked: &DotnetQuestion) -> Option<u64> {
        (0..MOST_HANDLERS).find_map(|back| {
            let function = asked.function.checked_sub(back * DOTNET_FUNCTION_SIZE)?;
            let entry = asked.base.wrapping_add(memory.number(function, 4)?);
            let module = asked.module;
            if self.entries_words.is_none() && back == 0 {
                self.entries_words = find_entries(memory, module, entry);
            }
            let follow = |base: u64, word| memory.read(base.wrapping_add(8 * word as u64));
            let buckets = self.entries_words?.into_iter().try_fold(module, follow)?;
            look_up(memory, buckets, entry)
        })
    }

    /// A module's name is in its metadata, wherever that was loaded from.
    fn metadata(&mut self, memory: &Memory, module: u64) -> Option<Arc<Metadata>> {
        let words = memory.read::<[u64; 48]>(module)?;
        let Some(name) = self.name_word.map(|it| words[it]) else {
            let mut words = words.into_iter().enumerate();
            let (word, metadata) = words.find_map(|(at, it)| Some((at, around(memory, it)?)))?;
            self.name_word = Some(word);
            return Some(metadata.into());
        };
        if self.modules.len() > MOST_MODULES {
            self.modules.clear();
        }
        let known = self.modules.entry(module).or_default();
        if known.0 != name {
            *known = (name, around(memory, name).map(Arc::new));
        }
        known.1.clone()
    }
}

fn module_of(memory: &Memory, table: u64, dynamic_name: u64) -> Option<u64> {
    let module = memory.read::<u64>(table.wrapping_add(TABLE_MODULE))?;
    let is_dotnet_8 = dynamic_name == super::DYNAMIC_NAME_IN_8;
    if !is_dotnet_8 || memory.read::<u16>(table + 8)? & HAS_MODULE_OVERRIDE == 0 {
        return Some(module);
    }
    let class = memory.read::<u64>(module)?;
    let words = (0..128).map_while(|it| memory.read::<u64>(table + OPTIONAL_WORDS + 8 * it));
    words.into_iter().find(|&it| memory.read(it) == Some(class))
}

/// The metadata that has a name at this address.
fn around(memory: &Memory, name: u64) -> Option<Metadata> {
    let is_text = |text: &String| text.len() > 1 && !text.contains(['\u{fffd}']);
    (memory.c_string(name)).filter(|it| is_text(it) && !it.contains(char::is_control))?;
    let (read, size) = (
        |address, size| memory.bytes(address, size),
        BLOCK_SIZE as u64,
    );
    let pages = (name.saturating_sub(METADATA_LIMIT) / size..=name / size).rev();
    let mut pages = pages.map_while(|page| Some((page * size, read(page * size, size)?)));
    let metadata = pages.find_map(|(start, bytes)| {
        let roots = memmem::rfind_iter(&bytes, b"BSJB").map(|at| start + at as u64);
        let mut roots = roots.filter(|&root| root < name);
        roots.find_map(|root| Metadata::read(&read, root))
    });
    metadata.filter(|it| it.strings.contains(&name))
}

/// A `ReadyToRunInfo` points back to its module, and has a map that holds this entry point.
fn find_entries(memory: &Memory, module: u64, entry: u64) -> Option<[usize; 2]> {
    let mut words = memory.read::<[u64; 160]>(module)?.into_iter().enumerate();
    words.find_map(|(outer, info)| {
        let info = memory.read::<[u64; 80]>(info)?;
        info[..4].contains(&module).then_some(())?;
        let inner = (info.iter()).position(|&it| look_up(memory, it, entry).is_some())?;
        Some([outer, inner])
    })
}

/// The runtime's `HashMap` has a first bucket that holds their count. Each other has four keys and
/// four values, and the top bit of its first value says that more keys may lie further on.
fn look_up(memory: &Memory, buckets: u64, key: u64) -> Option<u64> {
    let count = memory.read::<u64>(buckets)?;
    let count = u32::try_from(count).ok().filter(|&it| it > 1)?;
    let stride = 1 + ((key >> 5) as u32).wrapping_add(1) % (count - 1);
    let mut place = (key >> 2) as u32;
    for _ in 0..MOST_PROBES {
        let bucket = buckets.wrapping_add(64 * u64::from(1 + place % count));
        let [keys, values] = memory.read::<[[u64; 4]; 2]>(bucket)?;
        if let Some(slot) = keys.iter().position(|&it| it == key) {
            return Some(values[slot] << 1);
        }
        (values[0] >> 63 != 0).then_some(())?;
        place = place.wrapping_add(stride);
    }
    None
}
