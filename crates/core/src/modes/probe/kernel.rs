//! Finds tracepoints and kernel functions. Only fields, wildcards and several tracepoints at once
//! need tracefs.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::io;

use rootward_kernel::{KernelHook, KernelTypes, Side, TraceEvents, has_kprobes, tracepoints};
use rootward_symbols::{KernelNames, Piece, has_other_parameters, split_clone};
use syscalls::Sysno;
use wildmatch::WildMatch;

use super::expression::{Expression, compile};
use super::fields::{Calls, Scope};
use super::plan::Planned;
use super::{Kind, Probe, Query, is_pattern};
use crate::Error;
use crate::config::is_forced;
use crate::support::suggestions;

/// Each takes a tenth of a second to remove, and slows every process that calls it.
const MOST_KPROBES: usize = 256;
/// The system calls that may not come back to their callers' memory.
const FINAL: [&str; 5] = ["execve", "execveat", "exit", "exit_group", "rt_sigreturn"];
/// System calls whose tracepoints have another name: the tracepoint's name, then the usual one.
const RENAMED: [(&str, &str); 6] = [
    ("newstat", "stat"),
    ("newlstat", "lstat"),
    ("newfstat", "fstat"),
    ("newuname", "uname"),
    ("sendfile64", "sendfile"),
    ("umount", "umount2"),
];

/// Adds probes in the kernel to a plan. It reads of the kernel only what they need.
pub(super) struct Kernel<'a> {
    query: &'a Query,
    /// Whether the probes name one tracepoint, beside those of system calls.
    has_one_tracepoint: bool,
    names: LazyCell<KernelNames>,
    types: LazyCell<Option<KernelTypes>>,
    events: LazyCell<io::Result<TraceEvents>>,
    raw: LazyCell<Vec<String>>,
    kprobes: usize,
}

impl<'a> Kernel<'a> {
    pub(super) fn new(probes: &[Probe], query: &'a Query) -> Self {
        let others = probes.iter().filter_map(|probe| match &probe.kind {
            Kind::Tracepoint { group, name } if group != "syscalls" && syscall(name).is_none() => {
                Some((name, is_pattern(group) || is_pattern(name)))
            }
            _ => None,
        });
        let others = Vec::from_iter(BTreeSet::from_iter(others));
        Self {
            query,
            has_one_tracepoint: matches!(others[..], [(_, false)]),
            names: LazyCell::new(KernelNames::load),
            types: LazyCell::new(KernelTypes::load),
            events: LazyCell::new(TraceEvents::open),
            raw: LazyCell::new(tracepoints),
            kprobes: 0,
        }
    }

    pub(super) fn add_tracepoints(
        &self,
        planned: &mut Planned,
        group: &str,
        name: &str,
    ) -> Result<(), Error> {
        if !is_pattern(group) && !is_pattern(name) {
            return self.add_tracepoint(planned, group, name);
        }
        let (all, [groups, names]) = (&self.events()?.all, [group, name].map(WildMatch::new));
        let mut found = all
            .iter()
            .filter(|(group, name)| {
                let is_known = group != "syscalls" || syscall(name).is_some();
                groups.matches(group)
                    && names.matches(name)
                    && is_known
                    && name != "sys_exit_rt_sigreturn"
            })
            .peekable();
        if found.peek().is_none() {
            let hint = suggestions(name, all.iter().map(|it| &it.1));
            return Err(Error::input(format!(
                "no tracepoint matches {group}:{name}{hint}"
            )));
        }
        found.try_for_each(|(group, name)| self.add_tracepoint(planned, group, name))
    }

    /// Tracepoints' names are unique, so the group is not checked.
    fn add_tracepoint(&self, planned: &mut Planned, group: &str, name: &str) -> Result<(), Error> {
        let probe = format!("tracepoint:{group}:{name}");
        let has_query = self.query.expressions().next().is_some();
        let types = || self.types.as_ref().filter(|_| has_query);
        if name == "sys_exit_rt_sigreturn" {
            return Err(Error::input(
                "rt_sigreturn has lost its number when it exits: probe sys_enter_rt_sigreturn",
            ));
        }
        if let Some((call, side)) = syscall(name) {
            let own = RENAMED
                .iter()
                .find(|it| it.1 == call.name())
                .map_or(call.name(), |it| it.0);
            let described =
                has_query.then(|| self.events().ok()?.describe(&format!("sys_enter_{own}")));
            let declared = described.flatten().unwrap_or_default().1;
            let comes_back = !FINAL.contains(&call.name());
            let calls = (side == Side::Entry).then_some(Calls::Syscall { comes_back });
            let scope = Scope::of_syscall(&probe, calls, &declared, types());
            let hook = |its| {
                KernelHook::Syscall(call.id() as u32, if calls.is_some() { its } else { side })
            };
            return self.add(planned, &scope, &[&hook]);
        }
        let is_raw = self.raw.iter().any(|it| it == name);
        if !is_raw && !self.is_in_a_module(name) {
            let mut known = self.raw.clone();
            for side in ["sys_enter", "sys_exit"]
                .iter()
                .filter(|_| group.starts_with("sys"))
            {
                known.extend(Sysno::iter().map(|call| format!("{side}_{}", call.name())));
            }
            let hint = suggestions(name, known.iter());
            return Err(Error::input(format!(
                "the kernel has no tracepoint {name}{hint}"
            )));
        }
        let needs_fields = self.query.expressions().any(Expression::has_field);
        if (needs_fields || !self.has_one_tracepoint)
            && let Some((id, declared)) = self.events()?.describe(name)
        {
            let scope = Scope::of_trace_event(&probe, &declared);
            return self.add(planned, &scope, &[&|_| KernelHook::TraceEvent(id)]);
        }
        let signature = types().and_then(|it| it.tracepoint(name));
        let mut scope = Scope::of_array(&probe, signature.as_ref(), None);
        if let Some((_, declared)) = has_query
            .then(|| self.events().ok()?.describe(name))
            .flatten()
        {
            scope.mention(&declared);
        }
        self.add(planned, &scope, &[&|_| KernelHook::Tracepoint(name.into())])
    }

    pub(super) fn add_functions(
        &mut self,
        planned: &mut Planned,
        wanted: &str,
    ) -> Result<(), Error> {
        let mut found = BTreeSet::from([wanted.to_owned()]);
        if is_pattern(wanted) {
            let pattern = WildMatch::new(wanted);
            let names = real_functions(&self.names).map(|it| split_clone(it).0);
            found = names
                .filter(|it| pattern.matches(it))
                .map(Into::into)
                .collect();
        }
        self.kprobes += found.len();
        if self.kprobes > MOST_KPROBES {
            return Err(Error::input(format!(
                "that names {} kernel functions, and the most is {MOST_KPROBES}: narrow the wildcard",
                self.kprobes
            )));
        }
        match found.is_empty() {
            true => Err(no_such_function(wanted, &self.names)),
            false => found
                .iter()
                .try_for_each(|name| self.add_function(planned, name)),
        }
    }

    fn add_function(&self, planned: &mut Planned, name: &str) -> Result<(), Error> {
        let (copies, is_split) = copies(name, &self.names);
        if copies.is_empty() && self.names.advice().is_none() {
            return Err(no_such_function(name, &self.names));
        }
        planned.warnings.extend(is_split.then(|| {
            format!(
                "the compiler inlined {name} in some callers, and those calls cannot be counted"
            )
        }));
        let probe = format!("kprobe:{name}");
        let types = self
            .query
            .expressions()
            .next()
            .and_then(|_| self.types.as_ref());
        let mut signature = types.and_then(|it| it.function(name));
        if has_kprobes() && !is_forced("fentry") {
            if copies
                .iter()
                .any(|(_, symbol)| has_other_parameters(symbol))
            {
                signature.get_or_insert_default().is_altered = true;
            }
            // If kallsyms hides its addresses from us, the kernel looks the name up.
            let addresses = copies
                .iter()
                .map(|it| Some(it.0))
                .chain(copies.is_empty().then_some(None));
            let hooks = Vec::from_iter(
                addresses.map(|at| move |side| KernelHook::Kprobe(at, name.into(), side)),
            );
            let hooks = Vec::from_iter(hooks.iter().map(|it| it as Hook<'_>));
            return self.add(
                planned,
                &Scope::of_kprobe(&probe, signature.as_ref()),
                &hooks,
            );
        }
        if copies.len() > 1 || copies.iter().any(|(_, only)| *only != name) {
            return Err(Error::input(format!(
                "{name} has several copies or was renamed by the compiler, and only kprobes can \
                 reach those: this kernel has none (CONFIG_KPROBE_EVENTS), so probe a caller"
            )));
        }
        let scope = Scope::of_array(&probe, signature.as_ref(), Some(Calls::Fentry));
        self.add(
            planned,
            &scope,
            &[&|side| KernelHook::Fentry(name.into(), side)],
        )
    }

    fn add(&self, planned: &mut Planned, scope: &Scope, hooks: &[Hook<'_>]) -> Result<(), Error> {
        let Some(number) = planned.number_for(&scope.probe)? else {
            return Ok(());
        };
        let compiled = compile(self.query, scope)?;
        let sides = [Side::Entry]
            .into_iter()
            .chain(compiled.waits_for_return().then_some(Side::Return));
        for side in sides {
            let steps = compiled.program(side == Side::Entry, side == Side::Return);
            if !hooks
                .iter()
                .all(|hook| planned.plan.add_hook(hook(side), number, &steps.0))
            {
                return Err(Error::input(format!(
                    "{} needs a hook that another of the probes has taken: trace it by itself",
                    scope.probe
                )));
            }
        }
        planned.probes.push((scope.probe.clone(), compiled.label));
        Ok(())
    }

    fn events(&self) -> Result<&TraceEvents, Error> {
        self.events.as_ref().map_err(|error| {
            Error::input(format!(
                "tracepoints' fields, wildcards and several tracepoints at once need tracefs: \
                 mount it on /sys/kernel/tracing, or grant CAP_SYS_ADMIN ({error})"
            ))
        })
    }

    fn is_in_a_module(&self, tracepoint: &str) -> bool {
        let symbol = format!("__traceiter_{tracepoint}");
        self.names
            .loaded_functions()
            .any(|(_, name)| name == symbol)
            || self
                .events()
                .is_ok_and(|it| it.all.iter().any(|it| it.1 == tracepoint))
    }
}

/// Gives a probe's hook for each end of its calls.
type Hook<'a> = &'a dyn Fn(Side) -> KernelHook;

/// The system call that a tracepoint belongs to.
fn syscall(tracepoint: &str) -> Option<(Sysno, Side)> {
    let entry = tracepoint
        .strip_prefix("sys_enter_")
        .map(|it| (it, Side::Entry));
    let (call, side) =
        entry.or_else(|| Some((tracepoint.strip_prefix("sys_exit_")?, Side::Return)))?;
    let usual = RENAMED
        .iter()
        .find(|it| it.0 == call)
        .map_or(call, |it| it.1);
    Some((usual.parse().ok()?, side))
}

/// All but the padding that precedes each.
fn real_functions(names: &KernelNames) -> impl Iterator<Item = &str> {
    let all = names.functions().map(|(_, name)| name);
    all.filter(|name| !name.starts_with("__pfx_") && !name.starts_with("__cfi_"))
}

/// The address and symbol of each copy at which a call begins, and whether the function was split.
pub fn copies<'a>(name: &str, names: &'a KernelNames) -> (Vec<(u64, &'a str)>, bool) {
    let loaded = names.loaded_functions().map(|(at, name)| (at.start, name));
    let all = names.functions().chain(loaded);
    let mut found = Vec::from_iter(
        all.filter(|(_, symbol)| symbol.starts_with(name))
            .filter(|(_, symbol)| *symbol == name || split_clone(symbol).0 == name),
    );
    let piece = |copy: &(u64, &str)| split_clone(copy.1).1;
    found.retain(|copy| piece(copy) != Piece::Cold);
    let is_split = found.iter().any(|copy| piece(copy) == Piece::Continuation);
    let first = found.iter().map(piece).min();
    found.retain(|copy| Some(piece(copy)) == first);
    found.dedup_by_key(|(address, _)| *address);
    (found, is_split)
}

/// The error for a function that the kernel lacks, with names that are close.
pub fn no_such_function(name: &str, names: &KernelNames) -> Error {
    let hint = suggestions(name, real_functions(names));
    Error::input(format!(
        "the kernel has no function {name}, or has inlined it{hint}"
    ))
}
