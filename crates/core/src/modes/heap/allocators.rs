//! The functions that allocate and free, and the uprobes that follow them.

use std::collections::BTreeSet;

use rootward_kernel::ProbePlan;
use rootward_kernel::heap_abi::{
    HEAP_ALLOCATED, HEAP_FREED, HEAP_MAPPED, HEAP_REMAPPED, HEAP_UNMAPPED,
};
use rootward_kernel::probe_abi::{
    Operation, SLOT_CALL, SLOT_ENTRY, SLOT_HEAP_ADDRESS, SLOT_HEAP_KIND, SLOT_HEAP_OLD,
    SLOT_HEAP_OLD_SIZE, SLOT_HEAP_OUT, SLOT_HEAP_SIZE, SLOT_RETURN, SLOTS,
};

use crate::Error;
use crate::arch::Operand;
use crate::arch::arguments::{ARGUMENTS, PC, RESULT, RETURN_ADDRESS, SP};
use crate::modes::probe::ProbedFile;
use crate::modes::probe::binaries::Binaries;
use crate::modes::probe::expression::Steps;
use crate::runtimes::Symbols;

/// Allocators can be built to put these before their names. `_rjem_` is Rust's jemalloc.
const PREFIXES: [&str; 5] = ["", "je_", "_rjem_", "tc_", "mi_"];
const MAP_ANONYMOUS: u64 = 0x20;

/// What a function does. The numbers are those of its arguments.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Returns a block whose size is the product of these.
    Allocates(&'static [usize]),
    /// The same, and frees its first.
    Reallocates(&'static [usize]),
    /// `posix_memalign`.
    Stores,
    Frees,
    Maps,
    Remaps,
    Unmaps,
}

/// Those that take a prefix. jemalloc's, tcmalloc's and mimalloc's own come after the standard ones.
const FUNCTIONS: [(Role, &str); 7] = [
    (
        Role::Allocates(&[0]),
        "malloc valloc pvalloc mallocx zalloc malloc_small malloc_aligned zalloc_aligned new \
         new_nothrow newarray newarray_nothrow new_aligned newarray_aligned",
    ),
    (Role::Allocates(&[0, 1]), "calloc mallocn calloc_aligned"),
    (Role::Allocates(&[1]), "memalign aligned_alloc"),
    (
        Role::Reallocates(&[1]),
        "realloc rallocx rezalloc realloc_aligned",
    ),
    (Role::Reallocates(&[1, 2]), "reallocarray reallocn recalloc"),
    (Role::Stores, "posix_memalign"),
    (
        Role::Frees,
        "free cfree free_sized free_aligned_sized dallocx sdallocx free_size free_aligned \
         free_size_aligned delete delete_sized deletearray deletearray_sized",
    ),
];
/// Without a prefix, the others might be a program's own.
const UNPREFIXED: &str = "malloc valloc pvalloc mallocx calloc memalign aligned_alloc realloc rallocx \
    reallocarray posix_memalign free cfree free_sized free_aligned_sized dallocx sdallocx";
/// `calloc` and `realloc` may end in a jump to these, whose own returns are too busy to probe.
const RETURN_THEIR_FIRST: [&str; 3] = ["memset", "memcpy", "memmove"];
const ALIGNED: &str = "St11align_val_t";
const NOTHROW: &str = "RKSt9nothrow_t";

/// The prefixes under which a file defines an allocator.
pub(super) fn prefixes_in(symbols: &Symbols<'_>) -> Vec<&'static str> {
    let has_any = |prefix: &str, names: &[&str]| {
        (names.iter()).any(|name| symbols.entry(&format!("{prefix}{name}")).is_some())
    };
    let is_defined = |prefix: &&str| {
        has_any(prefix, &["malloc", "mallocx", "malloc_aligned"])
            && has_any(prefix, &["free", "sdallocx"])
    };
    PREFIXES.into_iter().filter(is_defined).collect()
}

/// The names of the functions that only probes can follow: the preloaded library lacks them.
pub(super) fn own_interfaces() -> impl Iterator<Item = String> {
    let names = || FUNCTIONS.iter().flat_map(|it| it.1.split_whitespace());
    let prefixed = PREFIXES[1..]
        .iter()
        .flat_map(move |prefix| names().map(move |it| format!("{prefix}{it}")));
    prefixed.chain(names().filter(|it| it.ends_with("allocx")).map(Into::into))
}

fn functions_in(symbols: &Symbols<'_>, prefixes: &[&str]) -> Vec<(u64, Role)> {
    let mut named = Vec::new();
    for (prefix, (role, names)) in prefixes
        .iter()
        .flat_map(|it| FUNCTIONS.map(|all| (it, all)))
    {
        let is_ours =
            |name: &&str| !prefix.is_empty() || UNPREFIXED.split(' ').any(|it| it == *name);
        named.extend(
            (names.split_whitespace().filter(is_ours)).map(|it| (format!("{prefix}{it}"), role)),
        );
    }
    // In another file, C++'s operators only call malloc and free.
    let both = format!("{ALIGNED}{NOTHROW}");
    for ending in ["", NOTHROW, ALIGNED, &both]
        .iter()
        .filter(|_| prefixes.contains(&""))
    {
        named.extend(["_Znwm", "_Znam"].map(|it| (format!("{it}{ending}"), Role::Allocates(&[0]))));
        named.extend(
            ["_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm"]
                .map(|it| (format!("{it}{ending}"), Role::Frees)),
        );
    }
    if symbols.entry("munmap").is_some() {
        let mapping = [
            ("mmap", Role::Maps),
            ("mmap64", Role::Maps),
            ("mremap", Role::Remaps),
            ("munmap", Role::Unmaps),
        ];
        named.extend(mapping.map(|(name, role)| (name.into(), role)));
    }
    let mut addresses = BTreeSet::new();
    let found = named
        .iter()
        .filter_map(|(name, role)| Some((symbols.entry(name)?, *role)));
    found.filter(|it| addresses.insert(it.0)).collect()
}

/// Probes every allocator of these files, each given with its prefixes.
pub(super) fn probe_all(
    files: Vec<(ProbedFile, Vec<&str>)>,
    binaries: &mut Binaries<'_>,
    plan: &mut ProbePlan,
) -> Result<(), Error> {
    let (mut sites, mut allocating) = (Vec::new(), Vec::new());
    for (file, prefixes) in files {
        let functions = functions_in(&Symbols::read(&file.elf), &prefixes);
        if functions.is_empty() {
            continue;
        }
        let index = binaries.add(file);
        for (address, role) in functions {
            sites.push(((index, address), entry_steps(role)));
            allocating
                .extend((role != Role::Frees && role != Role::Unmaps).then_some((index, address)));
        }
    }
    for (place, is_jump) in binaries.exits(allocating, &RETURN_THEIR_FIRST) {
        let (mut steps, result) = (
            Steps::default(),
            if is_jump { ARGUMENTS[0] } else { RESULT },
        );
        steps.fetch(SLOT_CALL, Operand::Word(SP));
        steps.fetch(SLOT_HEAP_ADDRESS, Operand::Word(result));
        steps.act(Operation::HeapLeave, 0);
        sites.push((place, steps));
    }
    for ((index, address), steps) in sites {
        let file = &binaries.all[index].file;
        plan.add_uprobe(&file.file, file.site_at(address)?, 0, &steps.0);
    }
    Ok(())
}

fn entry_steps(role: Role) -> Steps {
    const SPARE: u8 = SLOTS - 1;
    let (mut steps, argument) = (Steps::default(), |index: usize| {
        Operand::Word(ARGUMENTS[index])
    });
    let (kind, factors): (_, &[usize]) = match role {
        Role::Allocates(factors) | Role::Reallocates(factors) => (HEAP_ALLOCATED, factors),
        Role::Stores => (HEAP_ALLOCATED, &[2]),
        Role::Frees => (HEAP_FREED, &[]),
        Role::Maps => (HEAP_MAPPED, &[1]),
        Role::Remaps => (HEAP_REMAPPED, &[2]),
        Role::Unmaps => (HEAP_UNMAPPED, &[1]),
    };
    steps.set(SLOT_HEAP_KIND, kind.into());
    steps.set(SLOT_HEAP_SIZE, 1);
    for &factor in factors {
        steps.fetch(SPARE, argument(factor));
        steps.apply(Operation::Multiply, SLOT_HEAP_SIZE, SPARE);
    }
    match role {
        Role::Frees | Role::Unmaps => {
            steps.fetch(SLOT_HEAP_ADDRESS, argument(0));
            steps.require(SLOT_HEAP_ADDRESS);
            steps.act(Operation::HeapNote, 0);
            return steps;
        }
        Role::Reallocates(_) | Role::Remaps => {
            steps.fetch(SLOT_HEAP_OLD, argument(0));
            steps.fetch(SLOT_HEAP_OLD_SIZE, argument(1));
        }
        Role::Stores => _ = steps.fetch(SLOT_HEAP_OUT, argument(0)),
        // Any mapping but an anonymous one that can be touched only replaces what was there.
        Role::Maps => {
            const _: () = assert!(HEAP_UNMAPPED == HEAP_MAPPED + 1);
            steps.fetch(SPARE - 1, argument(3));
            steps.with(Operation::And, SPARE - 1, SPARE - 1, MAP_ANONYMOUS);
            steps.fetch(SPARE, argument(2)).unused_bits = 32;
            steps.apply(Operation::Both, SPARE, SPARE - 1);
            steps.with(Operation::Equal, SPARE, SPARE, 0);
            steps.apply(Operation::Add, SLOT_HEAP_KIND, SPARE);
        }
        Role::Allocates(_) => {}
    }
    steps.fetch(SLOT_CALL, Operand::Word(SP));
    steps.fetch(SLOT_ENTRY, Operand::Word(PC));
    steps.fetch(SLOT_RETURN, RETURN_ADDRESS);
    steps.act(Operation::HeapEnter, 0);
    steps
}

/// Those for the preloaded library's `note(kind, address, size)`.
pub(super) fn note_steps() -> Steps {
    let mut steps = Steps::default();
    for (slot, register) in [SLOT_HEAP_KIND, SLOT_HEAP_ADDRESS, SLOT_HEAP_SIZE]
        .into_iter()
        .zip(ARGUMENTS)
    {
        steps.fetch(slot, Operand::Word(register));
    }
    steps.act(Operation::HeapNote, 0);
    steps
}
