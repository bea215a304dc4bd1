//! Names the code that the JVM generates for its own use.

use std::ops::Range;

use super::layout::release;
use super::structs::Vm;

/// `StubCodeDesc::_list`, which only the full symbol table has.
pub(super) const LIST_SYMBOL: &str = "_ZN12StubCodeDesc5_listE";
const MOST_ROUTINES: usize = 4096;
const LARGEST_ROUTINE: u64 = 1 << 20;

/// The JVM's intrinsics and other routines, which share a few large blobs.
pub(super) fn routines(vm: &Vm, first: u64) -> Vec<(Range<u64>, String)> {
    // The JVM does not describe a `StubCodeDesc`. It has the next, a group, a name, in JDK 8 an
    // index, and then its range.
    let range_at = if release(vm) == Some(8) { 4 } else { 3 };
    let mut next = first;
    let routines = std::iter::from_fn(|| {
        let words: [u64; 6] = vm.memory.read(next)?;
        next = words[0];
        Some((
            words[range_at]..words[range_at + 1],
            vm.memory.c_string(words[2])?,
        ))
    });
    let is_plausible =
        |(range, _): &(Range<u64>, _)| range.end.wrapping_sub(range.start) < LARGEST_ROUTINE;
    routines.take(MOST_ROUTINES).filter(is_plausible).collect()
}

pub(super) fn blob_name(vm: &Vm, blob: u64) -> Option<String> {
    vm.memory.c_string(vm.get(blob, "CodeBlob::_name")?)
}
