//! Gives BPF the rules that user space has found, so that the next walk needs no snapshot.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::time::{Duration, Instant};

use rootward_kernel::abi::{BY_PLACEMENT, MAPPING_VDSO, RuntimeHint};
use rootward_kernel::{Error, Tables};
use rootward_unwind::state::{Descriptor, FRAME_ANONYMOUS};
use rootward_unwind::{FileId, FileRules};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

use crate::pipeline::RuleSink;
use crate::process::{Backing, Mapping, Owner};

/// How long withdrawn words are kept before reuse. No walk in BPF reads a table for this long.
const GRACE: Duration = Duration::from_secs(1);

/// Where a file's rules lie in BPF's array.
struct Placed {
    /// The position of the three words that a directory entry points to.
    head: u32,
    /// The position of its descriptor, or 0.
    descriptor: u32,
    /// The position of each derived table, by its first offset.
    derived: FxHashMap<u64, u32>,
    /// Where the list of the derived tables lies.
    list: Option<Range<u32>>,
    /// All its other words.
    parts: Vec<Range<u32>>,
}

pub(super) struct Publisher {
    tables: Tables,
    placed: FxHashMap<FileId, Placed>,
    /// Each address space's claims, and where they lie.
    claims: FxHashMap<u64, (Vec<Descriptor>, Vec<Range<u32>>)>,
    last_serial: u32,
    /// Ranges that new walks can no longer reach, each with the time since when.
    withdrawn: Vec<(Instant, Range<u32>)>,
}

impl Publisher {
    pub(super) fn new(tables: Tables) -> Self {
        Self {
            tables,
            placed: FxHashMap::default(),
            claims: FxHashMap::default(),
            last_serial: 0,
            withdrawn: Vec::new(),
        }
    }

    fn free_unread(&mut self) {
        let unread = self
            .withdrawn
            .extract_if(.., |(since, _)| since.elapsed() > GRACE);
        unread.for_each(|(_, words)| self.tables.free(words));
    }

    /// Copies whatever BPF lacks of a file's tables, and gives the position of their head.
    fn place(&mut self, id: FileId, rules: &FileRules) -> Result<u32, Error> {
        // Each new derived table leaves an old list behind. Free those here too, since `withdraw`
        // runs only in recordings that are flushed.
        self.free_unread();
        let placed = match self.placed.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let mut parts = Vec::new();
                let mut store = |words: &[u32]| keep(&mut self.tables, words, &mut parts);
                let table = store(rules.table().words())?;
                let words = rules
                    .descriptor()
                    .map(|it| words_of(it, &mut self.last_serial, 0));
                let descriptor = words.map_or(Ok(0), |words| store(&words))?;
                new.insert(Placed {
                    head: store(&[table, 0, descriptor])?,
                    descriptor,
                    derived: FxHashMap::default(),
                    list: None,
                    parts,
                })
            }
        };
        if rules.derived_count() > placed.derived.len() {
            let derived = rules.derived();
            let mut list = vec![derived.len() as u32];
            for part in derived {
                let start = part.range.start.0;
                let position = match placed.derived.entry(start) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => *new.insert(keep(
                        &mut self.tables,
                        part.table.words(),
                        &mut placed.parts,
                    )?),
                };
                list.extend([u32::try_from(start).unwrap_or(u32::MAX), position]);
            }
            let list = self.tables.store(&list)?;
            self.tables.replace(placed.head + 1, list.start);
            let outdated = placed.list.replace(list);
            self.withdrawn
                .extend(outdated.map(|list| (Instant::now(), list)));
        }
        Ok(placed.head)
    }
}

impl RuleSink for Publisher {
    fn withdraw(&mut self, files: &[FileId]) -> Result<(), Error> {
        self.free_unread();
        let placed = Vec::from_iter(files.iter().filter_map(|id| self.placed.remove(id)));
        let heads = FxHashSet::from_iter(placed.iter().map(|it| u64::from(it.head)));
        if !heads.is_empty() {
            self.tables.withdraw(|head| heads.contains(&head))?;
        }
        let words = placed
            .into_iter()
            .flat_map(|it| it.parts.into_iter().chain(it.list));
        self.withdrawn
            .extend(words.map(|words| (Instant::now(), words)));
        Ok(())
    }

    fn size(&self) -> usize {
        self.tables.size()
    }

    fn publish_file(
        &mut self,
        key: u64,
        id: FileId,
        rules: &FileRules,
        shift: u64,
    ) -> Result<(), Error> {
        let rules = self.place(id, rules)?.into();
        self.tables
            .publish(key, id.first_frame().wrapping_add(shift), rules)
    }

    fn publish_runtime(&mut self, address_space: u64, owner: &Owner) -> Result<(), Error> {
        let descriptor = owner.contents.rules_in_use().and_then(|it| it.descriptor());
        let descriptor = descriptor.filter(|it| it.captures != 0);
        let Some((descriptor, placed)) = descriptor.zip(self.placed.get(&owner.contents.id)) else {
            return Ok(());
        };
        self.tables.publish_hint(&RuntimeHint {
            address_space,
            load_bias: owner.base.wrapping_sub(descriptor.code_shift),
            descriptor: placed.descriptor,
            runtime: descriptor.runtime,
        })
    }

    fn publish_claims(&mut self, address_space: u64, claims: &[Descriptor]) -> Result<(), Error> {
        let known = self.claims.get(&address_space).map(|(known, _)| &known[..]);
        if known.unwrap_or_default() == claims {
            return Ok(());
        }
        self.free_unread();
        let mut parts = Vec::new();
        let first = claims.iter().rev().try_fold(0, |next, descriptor| {
            let words = words_of(descriptor, &mut self.last_serial, next);
            keep(&mut self.tables, &words, &mut parts)
        });
        let published = first.and_then(|first| {
            self.tables
                .publish_claims(address_space, Some(first).filter(|&it| it != 0))
        });
        if published.is_ok() {
            let outdated = self.claims.remove(&address_space).unwrap_or_default().1;
            let current = (claims.to_vec(), std::mem::replace(&mut parts, outdated));
            self.claims
                .extend((!claims.is_empty()).then_some((address_space, current)));
        }
        self.withdrawn
            .extend(parts.into_iter().map(|words| (Instant::now(), words)));
        published
    }

    fn publish_mapping(
        &mut self,
        mapping: &Mapping,
        owner: Option<&Owner>,
        is_claimed: bool,
    ) -> Result<(), Error> {
        let mut key = match &mapping.backing {
            Backing::File(file) => file.located.map_or(0, |located| located.vma.key),
            Backing::Anonymous(key) => *key,
            Backing::Vdso => MAPPING_VDSO,
            Backing::Unavailable(_) => 0,
        };
        // Memory that vanished before it could be compared with a file is not published, since it
        // may still prove to be a copy of text in another process.
        let is_certain = mapping.original.is_settled()
            || owner.is_some_and(|owner| owner.contents.is_whole_program());
        let owner = match owner {
            _ if key == 0 || !is_certain => return Ok(()),
            None => return self.tables.publish(key, FRAME_ANONYMOUS, is_claimed.into()),
            Some(owner) => owner,
        };
        let Some(rules) = owner.contents.rules_in_use() else {
            return Ok(());
        };
        if owner.copied && matches!(mapping.backing, Backing::File(_)) {
            self.tables.publish(key, BY_PLACEMENT, 0)?;
            key = key.wrapping_add(mapping.base());
        }
        self.publish_file(
            key,
            owner.contents.id,
            rules,
            mapping.base().wrapping_sub(owner.base),
        )
    }
}

/// Stores words, notes them among a file's parts, and gives the position of the first.
fn keep(tables: &mut Tables, words: &[u32], parts: &mut Vec<Range<u32>>) -> Result<u32, Error> {
    let positions = tables.store(words)?;
    parts.push(positions.clone());
    Ok(positions.start)
}

/// A descriptor as BPF reads it, with a new serial.
fn words_of(descriptor: &Descriptor, last_serial: &mut u32, next: u32) -> Vec<u32> {
    let mut descriptor = *descriptor;
    *last_serial = last_serial.checked_add(1).unwrap_or(1);
    (descriptor.serial, descriptor.next) = (*last_serial, next);
    let words = descriptor.as_bytes().as_chunks().0.iter().copied();
    words.map(u32::from_ne_bytes).collect()
}
