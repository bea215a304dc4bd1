//! Finds tracepoints and kernel functions, with no need of tracefs.

use rootward_kernel::{ProbeSite, has_kprobes, tracepoints};
use rootward_symbols::{KernelNames, Piece, split_clone};
use syscalls::Sysno;

use crate::Error;
use crate::config::is_forced;
use crate::support::suggestions;

/// System calls whose tracepoints have another name: the tracepoint's name, then the usual one.
const RENAMED: [(&str, &str); 6] = [
    ("newstat", "stat"),
    ("newlstat", "lstat"),
    ("newfstat", "fstat"),
    ("newuname", "uname"),
    ("sendfile64", "sendfile"),
    ("umount", "umount2"),
];

/// Tracepoints' names are unique, so the group matters only for system calls.
pub(super) fn tracepoint(group: &str, name: &str) -> Result<ProbeSite, Error> {
    if name == "sys_exit_rt_sigreturn" {
        return Err(Error::input(
            "rt_sigreturn has lost its number when it exits: probe sys_enter_rt_sigreturn",
        ));
    }
    let mut known = tracepoints();
    if known.iter().any(|known| known == name) {
        return Ok(ProbeSite::Tracepoint(name.into()));
    }
    for side in ["sys_enter", "sys_exit"] {
        let call = name
            .strip_prefix(side)
            .and_then(|rest| rest.strip_prefix('_'))
            .unwrap_or_default();
        let call = RENAMED
            .iter()
            .find(|(kernels, _)| *kernels == call)
            .map_or(call, |(_, usual)| usual);
        if let Ok(number) = call.parse::<Sysno>() {
            return Ok(ProbeSite::Syscall(side, number.id() as u32));
        }
        if group.starts_with("sys") {
            known.extend(Sysno::iter().map(|call| format!("{side}_{}", call.name())));
        }
    }
    if is_in_a_module(&format!("__traceiter_{name}")) {
        return Ok(ProbeSite::Tracepoint(name.into()));
    }
    let hint = suggestions(name, known.iter());
    Err(Error::input(format!(
        "the kernel has no tracepoint {name}{hint}"
    )))
}

/// Where to probe a kernel function, and warnings if its hits may differ from calls in the source.
pub(super) fn function(name: &str) -> Result<(ProbeSite, Vec<String>), Error> {
    let names = KernelNames::load();
    let (copies, is_split) = copies(name, &names);
    if copies.is_empty() && names.advice().is_none() {
        return Err(no_such_function(name, &names));
    }
    let site = match (has_kprobes() && !is_forced("fentry"), &copies[..]) {
        // kallsyms hides its addresses from us, so let the kernel look the name up.
        (true, []) => ProbeSite::Kprobe(name.into()),
        (true, _) => ProbeSite::Kprobes(copies.iter().map(|(address, _)| *address).collect()),
        (false, []) => ProbeSite::Fentry(name.into()),
        (false, [(_, only)]) if *only == name => ProbeSite::Fentry(name.into()),
        (false, _) => {
            return Err(Error::input(format!(
                "{name} has several copies or was renamed by the compiler, and only kprobes can \
                 reach those: this kernel has none (CONFIG_KPROBE_EVENTS), so probe a caller"
            )));
        }
    };
    let inlined = is_split.then(|| {
        format!("the compiler inlined {name} in some callers, and those calls cannot be counted")
    });
    Ok((site, Vec::from_iter(inlined)))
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
    let known = names.functions().map(|(_, name)| name);
    let known = known.filter(|name| !name.starts_with("__pfx_") && !name.starts_with("__cfi_"));
    let hint = suggestions(name, known);
    Error::input(format!(
        "the kernel has no function {name}, or has inlined it{hint}"
    ))
}

fn is_in_a_module(symbol: &str) -> bool {
    std::fs::read_to_string("/proc/kallsyms")
        .is_ok_and(|all| all.contains(&format!(" {symbol}\t[")))
}
