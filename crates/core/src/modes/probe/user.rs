//! Finds functions in users' files, and refuses the instructions that a uprobe would harm.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use rootward_elf::flow::Instruction as _;
use rootward_elf::{ElfAddress, ElfFile, FileOffset, Source};
use rootward_kernel::UserSite;
use rootward_symbols::{Defined, FileNames, Piece, Subject};
use wildmatch::WildMatch;

use super::entries::{OPENING_BYTES, Variant, counted_once};
use super::{is_pattern, search};
use crate::arch::Instruction;
use crate::arch::probes::{MISREAD, after_go_stack_check, is_misread, is_safe_to_probe};
use crate::support::suggestions;
use crate::target::OpenTarget;
use crate::{Error, Naming};

const MOST_SITES: usize = 1024;
/// Several symbols may stand at one site.
const MOST_VARIANTS: usize = 4 * MOST_SITES;

/// Where the calls of a function begin.
pub struct Function {
    /// ELF addresses.
    pub entries: Vec<u64>,
    /// What it was written in.
    pub language: Language,
    /// Why its hits may differ from its calls in the source.
    pub warnings: Vec<String>,
}

type Matches = Vec<(String, Result<Function, Error>)>;

/// The languages whose calls or return values need special care.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Language {
    Go,
    Rust,
    Other,
}

/// A program or library that is to get probes.
#[derive(Clone)]
pub struct ProbedFile {
    /// A path that leads to it from our root.
    pub path: PathBuf,
    /// Its headers.
    pub elf: ElfFile,
    /// The open file, to which probes are attached.
    pub file: Arc<File>,
}

impl ProbedFile {
    /// A bare name is one of the target's files (`libc` will do for `libc.so.6`), or is in `PATH`.
    pub(crate) fn find(name: &str, target: &OpenTarget) -> Result<Self, Error> {
        let (path, file) = search::open(name, target)?;
        Self::new(path, file)
    }

    pub(crate) fn new(path: PathBuf, file: File) -> Result<Self, Error> {
        let file = Arc::new(file);
        let elf = ElfFile::parse(Source::File(file.clone())).map_err(|_| {
            Error::input(format!(
                "{} is not a 64-bit ELF program or library",
                path.display()
            ))
        })?;
        Ok(Self { path, elf, file })
    }

    /// Loads its symbols and debug information.
    pub fn names(&self, naming: &Naming) -> FileNames {
        naming.loader().load(&Subject {
            identity: self.elf.identity().ok(),
            path: self.path.clone(),
            elf: Some(self.elf.clone()),
            ..Subject::default()
        })
    }

    /// The functions of this name, mangled or not.
    pub fn function(&self, name: &str, names: &mut FileNames) -> Result<Function, Error> {
        // Profiles show functions that the linker merged as `decode or encode`. Accept that form.
        let name = name.split(" or ").next().unwrap_or(name);
        let is_named = |each: &Defined| {
            let rest = each.name.strip_prefix(name);
            rest.is_some_and(is_abi_tags) || each.system_name == name
        };
        let mut found = Vec::from_iter(entries(names).filter(is_named));
        if found.is_empty() {
            return Err(self.no_such_function(name, names));
        }
        let mut function = self.function_of(name, &mut found, names)?;
        function.warnings = doubts(name, &found, names);
        Ok(function)
    }

    /// The functions whose names match, each with its name and perhaps why it cannot be probed.
    pub(super) fn functions(&self, pattern: &str, names: &mut FileNames) -> Result<Matches, Error> {
        // C++ has `operator*`, and Go `(*T).Method`.
        if !is_pattern(pattern) || entries(names).any(|each| each.name == pattern) {
            return Ok(vec![(pattern.into(), Ok(self.function(pattern, names)?))]);
        }
        let (matcher, mut by_name) = (WildMatch::new(pattern), BTreeMap::<_, Vec<_>>::new());
        for each in entries(names).filter(|each| matcher.matches(&each.name)) {
            // Of a function's aliases, the public name is as a rule the shortest.
            by_name
                .entry((each.name.len(), each.name.clone()))
                .or_default()
                .push(each);
        }
        if by_name.is_empty() {
            return Err(self.no_such_function(pattern, names));
        }
        let mut taken = HashSet::new();
        by_name.retain(|_, found| found.iter().filter(|it| taken.insert(it.offset)).count() > 0);
        if by_name.len() > MOST_SITES {
            return Err(too_many(by_name.len()));
        }
        let functions = by_name.into_iter().map(|((_, name), mut found)| {
            let function = self.function_of(&name, &mut found, names);
            (name, function.and_then(|it| self.if_accepted(it)))
        });
        Ok(functions.collect())
    }

    /// One instruction that the kernel refuses would fail all of a wildcard's probes.
    fn if_accepted(&self, function: Function) -> Result<Function, Error> {
        let is_accepted = |&entry: &u64| {
            let opening = self.opening(self.entry_site(entry, function.language));
            Instruction::decode(&opening, 0).is_some_and(|it| is_safe_to_probe(&it))
        };
        let is_accepted = function.entries.iter().all(is_accepted);
        (is_accepted.then_some(function))
            .ok_or_else(|| Error::input("its first instruction cannot be probed"))
    }

    fn function_of(
        &self,
        name: &str,
        found: &mut Vec<Defined>,
        names: &FileNames,
    ) -> Result<Function, Error> {
        let (path, entries) = (self.path.display(), || entries(names));
        if let Some(chooser) = found.iter().find(|each| each.indirect) {
            *found = target_clones(&chooser.system_name, entries()).ok_or_else(|| {
                let hint = suggestions(&format!("__{name}_"), entries().map(|each| each.name));
                Error::input(format!(
                    "{name} in {path} only chooses one of several implementations (it is an IFUNC): \
                     probe one of those, which its debug file names{hint}"
                ))
            })?;
        }
        if found.len() > MOST_VARIANTS {
            return Err(too_many(found.len()));
        }
        let variants = found.iter().filter_map(|each| {
            Some(Variant {
                symbol: each.system_name.clone(),
                piece: each.piece,
                address: self.elf.address_of(each.offset)?.0,
            })
        });
        let counted = counted_once(variants.collect(), |address| self.opening(address));
        if counted.len() > MOST_SITES {
            return Err(too_many(counted.len()));
        }
        let first = found[0].offset;
        Ok(Function {
            entries: Vec::from_iter(counted.iter().map(|variant| variant.address)),
            warnings: Vec::new(),
            language: match &*found[0].system_name {
                _ if names.is_go(first) => Language::Go,
                symbol if rootward_symbols::is_rust(symbol) => Language::Rust,
                _ => Language::Other,
            },
        })
    }

    /// The instruction at or after an entry that runs once in each call.
    pub(super) fn entry_site(&self, entry: u64, language: Language) -> u64 {
        let check =
            (language == Language::Go).then(|| after_go_stack_check(&self.opening(entry), entry));
        check.flatten().unwrap_or(entry)
    }

    /// The place for a uprobe at an ELF address, unless that would do harm.
    pub(crate) fn site_at(&self, address: u64) -> Result<UserSite, Error> {
        let offset = self
            .elf
            .offset_of(ElfAddress(address))
            .map_or(u64::MAX, |it| it.0);
        self.check_instruction(offset)?;
        Ok(UserSite {
            offset,
            semaphore: 0,
        })
    }

    pub(super) fn opening(&self, address: u64) -> Vec<u8> {
        let bytes = self.elf.offset_of(ElfAddress(address)).and_then(|offset| {
            let left = self.elf.source().size().ok()?.saturating_sub(offset.0);
            let size = left.min(OPENING_BYTES);
            self.elf.source().read(offset, size, size).ok()
        });
        bytes.unwrap_or_default()
    }

    fn no_such_function(&self, name: &str, names: &mut FileNames) -> Error {
        let path = self.path.display();
        if names.is_inlined(name, None) {
            return Error::input(format!(
                "{name} in {path} was inlined at every call, so it has no entry to probe: probe a \
                 caller, or build it with inlining off for this function"
            ));
        }
        let hint = suggestions(name, names.functions().map(|each| each.name));
        let advice = names.advice().filter(|_| hint.is_empty());
        let advice = advice.map(|advice| format!("; {advice}"));
        Error::input(format!(
            "{path} has no function {name}{hint}{}",
            advice.unwrap_or_default()
        ))
    }

    /// Refuses an instruction that uprobes would take for another.
    pub(super) fn check_instruction(&self, offset: u64) -> Result<(), Error> {
        let source = self.elf.source();
        let size = source
            .size()
            .unwrap_or(0)
            .saturating_sub(offset)
            .min(Instruction::LONGEST as u64);
        let bytes = source
            .read(FileOffset(offset), size, size)
            .unwrap_or_default();
        if Instruction::decode(&bytes, 0).is_some_and(|it| !is_misread(&it)) {
            return Ok(());
        }
        Err(Error::input(format!(
            "the instruction at {}+{offset:#x} is {MISREAD} or unknown one, and a uprobe there can \
             corrupt the program: probe a caller instead",
            self.path.display()
        )))
    }
}

fn entries(names: &FileNames) -> impl Iterator<Item = Defined> {
    names.functions().filter(|each| each.piece != Piece::Cold)
}

/// The implementations that `target_clones` makes, such as `sum.avx2` and `sum.default`.
fn target_clones(symbol: &str, all: impl Iterator<Item = Defined>) -> Option<Vec<Defined>> {
    let prefix = format!("{}.", symbol.trim_end_matches(".ifunc"));
    let is_for = |each: &Defined, target: &str| {
        (each.system_name.strip_prefix(&prefix)).is_some_and(|rest| rest.starts_with(target))
    };
    let clones = all.filter(|each| is_for(each, "") && !is_for(each, "resolver") && !each.indirect);
    Some(Vec::from_iter(clones)).filter(|all| all.iter().any(|each| is_for(each, "default")))
}

fn doubts(name: &str, found: &[Defined], names: &mut FileNames) -> Vec<String> {
    let first = &found[0];
    // GCC splits a function only so that it can inline the head.
    let is_split = found.iter().any(|each| each.system_name.contains(".part."));
    let inlined = (is_split || names.is_inlined(&first.name, Some(first.offset))).then(|| {
        format!(
            "the compiler inlined {name} in some callers, and those calls cannot be counted: build \
             it with inlining off for this function to count them all"
        )
    });
    let mut sharers = names.functions_at(first.offset);
    sharers.retain(|other| *other != first.name);
    let folded = sharers
        .first()
        .map(|other| format!("{name} shares its code with {other}, whose calls are counted too"));
    inlined.into_iter().chain(folded).collect()
}

fn too_many(count: usize) -> Error {
    Error::input(format!(
        "that names {count} places, and the most is {MOST_SITES}: narrow the wildcard, or give one \
         mangled name"
    ))
}

/// Whether it is only tags such as `[abi:cxx11]`, which no source spells, or nothing.
fn is_abi_tags(text: &str) -> bool {
    (text.split_inclusive(']')).all(|it| it.starts_with("[abi:") && it.ends_with(']'))
}
