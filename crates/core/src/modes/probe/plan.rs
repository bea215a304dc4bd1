//! Finds what each probe names, and compiles the query for it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use rootward_elf::{ElfAddress, FileOffset};
use rootward_kernel::{ProbePlan, UserSite};

use super::binaries::Binaries;
use super::expression::{Shown, compile};
use super::fields::Scope;
use super::kernel::Kernel;
use super::user::{Function, Language};
use super::{Kind, Probe, Query, is_pattern, rounds, usdt};
use crate::target::OpenTarget;
use crate::{Error, Naming};

const MOST_PROBES: usize = 1024;
/// Each takes a descriptor, and time to remove.
const MOST_UPROBES: usize = 4096;
/// How many names a warning lists.
const MOST_LISTED: usize = 5;

/// The probes of a recording, with wildcards expanded.
#[derive(Default)]
pub(super) struct Planned {
    pub(super) plan: ProbePlan,
    /// By number, each probe's name and the type of the value that labels its hits.
    pub(super) probes: Vec<(String, Shown)>,
    pub(super) files: Vec<PathBuf>,
    pub(super) warnings: Vec<String>,
    /// Whether some function loops back to its probed instruction.
    pub(super) has_rounds: bool,
}

impl Planned {
    pub(super) fn new(
        probes: &[Probe],
        query: &Query,
        target: &OpenTarget,
        naming: &Naming,
    ) -> Result<Self, Error> {
        let (mut planned, mut binaries) = (Self::default(), Binaries::new(target, naming));
        let mut kernel = Kernel::new(probes, query);
        for probe in probes {
            match &probe.kind {
                Kind::Uprobe { file, function } => {
                    let index = binaries.find(file)?;
                    planned.add_functions(&mut binaries, (index, file), function, query)?;
                }
                Kind::Usdt { file, name } => {
                    let index = binaries.find(file)?;
                    planned.add_usdt(&binaries, (index, file), name, query)?;
                }
                Kind::Tracepoint { group, name } => {
                    kernel.add_tracepoints(&mut planned, group, name)?
                }
                Kind::KernelFunction(name) => kernel.add_functions(&mut planned, name)?,
            }
        }
        planned.files = Vec::from_iter(binaries.all.into_iter().map(|it| it.file.path));
        Ok(planned)
    }

    /// The number that a new probe will get. `None` if an earlier one has this name.
    pub(super) fn number_for(&self, name: &str) -> Result<Option<u32>, Error> {
        if self.probes.len() >= MOST_PROBES || self.plan.uprobe_count() > MOST_UPROBES {
            return Err(Error::input(format!(
                "that names over {MOST_PROBES} probes or {MOST_UPROBES} instructions, which is the \
                 most: narrow the wildcard"
            )));
        }
        let is_new = self.probes.iter().all(|it| it.0 != name);
        Ok(is_new.then_some(self.probes.len() as u32))
    }

    pub(super) fn warn_of_skipped(&mut self, names: &[String]) {
        let more =
            (names.len() > MOST_LISTED).then(|| format!(" and {} more", names.len() - MOST_LISTED));
        let listed = names[..names.len().min(MOST_LISTED)].join(", ") + &more.unwrap_or_default();
        self.warnings.extend((!names.is_empty()).then(|| {
            format!(
                "these cannot be probed, and were left out: {listed}. Name one alone to see why."
            )
        }));
    }

    fn add_functions(
        &mut self,
        binaries: &mut Binaries<'_>,
        (index, path): (usize, &str),
        wanted: &str,
        query: &Query,
    ) -> Result<(), Error> {
        let binary = &mut binaries.all[index];
        let found = binary.file.functions(wanted, &mut binary.names)?;
        let (is_one, before) = (found.len() == 1, self.probes.len());
        let mut skipped = Vec::new();
        for (name, function) in found {
            let probe = format!("uprobe:{path}:{name}");
            let Some(number) = self.number_for(&probe)? else {
                continue;
            };
            let refusal = match function {
                Ok(function) => self
                    .add_function(binaries, index, (probe, number), function, query)?
                    .err(),
                Err(error) => Some(error),
            };
            match refusal {
                Some(error) if is_one => return Err(error),
                Some(_) => skipped.push(name),
                None => {}
            }
        }
        if self.probes.len() == before && !skipped.is_empty() {
            let message = format!(
                "nothing that {wanted} names can be probed: name {} alone to see why",
                skipped[0]
            );
            return Err(Error::input(message));
        }
        self.warn_of_skipped(&skipped);
        Ok(())
    }

    /// The outer error is the query's, and the inner one says why this function cannot be probed.
    fn add_function(
        &mut self,
        binaries: &mut Binaries<'_>,
        index: usize,
        (probe, number): (String, u32),
        mut function: Function,
        query: &Query,
    ) -> Result<Result<(), Error>, Error> {
        let is_go = function.language == Language::Go;
        let (mut sites, mut label) = (Vec::new(), Shown::Signed);
        let (mut waiting, mut exits) = (None, BTreeSet::new());
        for &entry in &function.entries {
            let binary = &mut binaries.all[index];
            let start = binary
                .file
                .elf
                .offset_of(ElfAddress(entry))
                .unwrap_or(FileOffset(0));
            let signature = query
                .expressions()
                .next()
                .and_then(|_| binary.names.signature(start));
            let compiled = compile(
                query,
                &Scope::of_function(&probe, signature.as_ref(), is_go),
            )?;
            let place = (index, binary.file.entry_site(entry, function.language));
            let Some(loops) = rounds::programs(binary, entry, place.1) else {
                return Ok(Err(Error::input(format!(
                    "{probe} loops back to its first instruction by a jump that cannot be probed, \
                     so its calls cannot be told from its rounds: probe a caller instead"
                ))));
            };
            let returns = match compiled.waits_for_return() {
                true => binaries.exits([(index, entry)], &[]).into_keys().collect(),
                false => BTreeSet::new(),
            };
            let mut at_entry = compiled.program(true, returns.contains(&place));
            if !loops.is_empty() {
                at_entry.0.splice(..0, rounds::skip().0);
                self.has_rounds = true;
            }
            sites.push((place, at_entry));
            sites.extend(loops.into_iter().map(|(at, steps)| ((index, at), steps)));
            // Overloads may share a tail callee, whose return can have only one program.
            for exit in returns
                .into_iter()
                .filter(|it| exits.insert(*it) && *it != place)
            {
                sites.push((exit, compiled.program(false, true)));
            }
            (label, waiting) = (compiled.label, compiled.waits_for_return().then_some(()));
        }
        if waiting.is_some() && exits.is_empty() {
            return Ok(Err(Error::input(format!(
                "no return of {probe} was found: it never returns, or it leaves by a jump through \
                 a pointer, so probe what it calls"
            ))));
        }
        let placed = sites
            .iter()
            .map(|&((index, address), _)| binaries.all[index].file.site_at(address));
        let placed = match placed.collect::<Result<Vec<UserSite>, _>>() {
            Ok(placed) => placed,
            Err(refusal) => return Ok(Err(refusal)),
        };
        for (((index, _), steps), site) in sites.iter().zip(placed) {
            self.plan
                .add_uprobe(&binaries.all[*index].file.file, site, number, &steps.0);
        }
        self.warnings.append(&mut function.warnings);
        self.probes.push((probe, label));
        Ok(Ok(()))
    }

    fn add_usdt(
        &mut self,
        binaries: &Binaries<'_>,
        (index, path): (usize, &str),
        wanted: &str,
        query: &Query,
    ) -> Result<(), Error> {
        let file = &binaries.all[index].file;
        for same in usdt::named(file, wanted)?.chunk_by(|a, b| a.name == b.name) {
            let name = if is_pattern(wanted) {
                &same[0].name
            } else {
                wanted
            };
            let probe = format!("usdt:{path}:{name}");
            // Without its provider, a name may stand for several probes.
            let known = self.probes.iter().position(|it| it.0 == probe);
            let number = self
                .number_for(&probe)?
                .or(known.map(|it| it as u32))
                .unwrap_or_default();
            let new = Vec::from_iter(
                same.iter()
                    .filter(|it| !self.plan.has_uprobe(&file.file, it.site, number)),
            );
            for declared in &new {
                file.check_instruction(declared.site.offset)?;
                let compiled = compile(query, &Scope::of_usdt(&probe, &declared.arguments))?;
                (self.plan).add_uprobe(
                    &file.file,
                    declared.site,
                    number,
                    &compiled.program(true, false).0,
                );
                if self.number_for(&probe)?.is_some() {
                    self.probes.push((probe.clone(), compiled.label));
                }
            }
            let repairs = usdt::repairs(&file.elf, &Vec::from_iter(new.iter().map(|it| it.site)))?;
            (self.plan.repairs).extend(repairs.into_iter().map(|it| (file.file.clone(), it)));
        }
        Ok(())
    }
}
