//! The CFI of another architecture's files, by which its perf.data is walked.

use std::process::Command;

use rootward_elf::{Architecture, ElfAddress};
use rootward_unwind::Cfi;

use crate::{open, support};

const ARM64_LIBC: &str = "/usr/aarch64-linux-gnu/lib/libc.so.6";

/// For each of a function's instructions, whether it is given a caller.
fn has_caller(function: &str) -> Vec<bool> {
    let listing = support::run(Command::new("readelf").args(["-W", "--dyn-syms", ARM64_LIBC]));
    let symbol = (listing.lines()).find(|line| line.contains(&format!(" {function}@@")));
    let columns = Vec::from_iter(symbol.unwrap().split_whitespace());
    let start = u64::from_str_radix(columns[1], 16).unwrap();
    let size: u64 = columns[2].parse().unwrap();

    let file = open(ARM64_LIBC);
    let cfi = Cfi::read(&file);
    let registers = vec![Some(0x10000); usize::from(Architecture::Aarch64.abi().pc) + 1];
    let step = |address| {
        let offset = file.offset_of(ElfAddress(address)).unwrap();
        cfi.evaluate(offset, &registers, true, &mut |_| Some(0x20000))
    };
    Vec::from_iter((start..start + size).step_by(4).map(|it| step(it).is_ok()))
}

#[test]
fn cfi_that_misleads_gives_no_caller() {
    assert!(!has_caller("qsort_r").contains(&false));
    assert!(!has_caller("swapcontext").contains(&true));
}
