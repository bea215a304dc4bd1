//! Snapshots as a CPU would leave them after a known call, made into paths.

use rootward_elf::arch::x86_64::iced_x86::{Decoder, DecoderOptions, Instruction};
use zerocopy::FromZeros;

use super::*;
use crate::CodePlace;
use crate::condition::Filter;
use crate::paths::{Event, FOREIGN};

#[rustfmt::skip]
const CODE: [u8; 23] = [
    0xe8, 1, 0, 0, 0, 0xc3,     //  0: the caller: call 6; ret
    0x74, 1, 0xc3,              //  6: the function: je 9; ret
    0xe8, 1, 0, 0, 0, 0xc3,     //  9: call 15; ret
    0xff, 0xe0,                 // 15: its callee: jmp *%rax
    0xe8, 0, 0, 0, 0, 0xc3,     // 17: a return thunk: call 22; ret
];
const FUNCTIONS: [Range<u64>; 3] = [0..6, 6..15, 15..17];
const KERNEL: u64 = 0xffff_ffff_8100_0000;
/// An address in another file, or in a module.
const FAR: u64 = 0x10_0000;

/// The code, at this address.
struct Listing(u64);

impl Text for Listing {
    fn extent(&self, address: u64) -> Option<Range<u64>> {
        let mut extents = FUNCTIONS
            .into_iter()
            .map(|it| self.0 + it.start..self.0 + it.end);
        extents.find(|extent| extent.contains(&address))
    }

    fn instructions(&mut self, part: &Range<u64>, _from: u64) -> Vec<(u64, Instruction)> {
        let next = |last: &Instruction| self.instruction(last.next_ip());
        let all = std::iter::successors(self.instruction(part.start), next);
        all.take_while(|it| it.ip() < part.end)
            .map(|it| (it.ip(), it))
            .collect()
    }

    fn instruction(&self, address: u64) -> Option<Instruction> {
        let bytes = if address == KERNEL + FAR {
            &CODE[5..]
        } else {
            &CODE[self.probe_place(address)? as usize..]
        };
        Some(Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode())
    }

    fn thunk(&self, address: u64) -> Option<Thunk> {
        (address == self.0 + 17).then_some(Thunk::Return)
    }

    fn probe_place(&self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.0)?;
        (offset < CODE.len() as u64 || address == KERNEL + FAR).then_some(offset)
    }

    fn describe(&mut self, _address: u64) -> CodePlace {
        CodePlace::default()
    }
}

/// The steps, as depth, kind and offset, from these entries, which are oldest first.
fn path(base: u64, bias: u64, entries: &[(u64, u64)]) -> String {
    let mut text = Listing(base);
    let plan = Plan::new(&mut text, vec![base + 6], 0, 100).unwrap();
    let mut snapshot = BranchSnapshot::new_zeroed();
    let last_return = plan
        .sites
        .iter()
        .position(|site| site.address() == base + 14);
    snapshot.hit.site = last_return
        .filter(|_| base != KERNEL)
        .map_or(u32::MAX, |at| at as u32);
    (snapshot.bias, snapshot.size) = (bias, 24 * entries.len() as i64);
    for (index, &(from, to)) in entries.iter().rev().enumerate() {
        let words = [base + bias + from, base + bias + to, 7 << 4];
        snapshot.entries[index].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        snapshot.frames[index] = [from, to];
    }
    let mut paths = Paths::new(Filter::new(None, None).unwrap());
    let mut snapshots = Snapshots::new(&plan, &text);
    snapshots.hear(&snapshot, &mut paths);
    // A snapshot that differs only in cycle counts must count as the same path.
    snapshot.entries.iter_mut().for_each(|entry| entry[17] = 1);
    snapshots.hear(&snapshot, &mut paths);
    assert_eq!((paths.matched, paths.endings.len()), (2, 1));

    let offset = |at: u64| {
        if at >> 62 == 1 {
            at - FOREIGN
        } else {
            at - base
        }
    };
    let steps = paths
        .histories
        .keys()
        .flatten()
        .map(|step| match step.event {
            Event::Taken(it) => format!("{} {} {:x}", step.depth, it.kind.name(), offset(it.from)),
            Event::Gap(gap) => format!("{gap:?}"),
        });
    Vec::from_iter(steps).join(", ")
}

#[test]
fn a_snapshot_is_cut_to_the_last_call_with_its_callees_nested() {
    let earlier_call = [(0, 6), (8, 5), (5, 0)];
    let call = [(0, 6), (6, 9), (9, 15), (15, FAR), (FAR, 14)];
    let whole = "0 conditional 6, 0 call 9, 1 indirect jump f, 1 return 100000, 0 return e";
    let entries = [&earlier_call[..], &call].concat();
    assert_eq!(path(0x1000, 0x5555_0000, &entries), whole);
    let hook = [(14, 2 * FAR), (2 * FAR + 9, 3 * FAR)];
    assert_eq!(path(KERNEL, 0, &[&entries[..], &hook].concat()), whole);
}

#[test]
fn a_snapshot_that_lacks_the_call_s_start_says_so() {
    assert_eq!(
        path(0x1000, 0, &[(FAR, 14)]),
        "Earlier, 1 return 100000, 0 return e"
    );
    assert_eq!(path(0x1000, 0, &[(0, 6), (8, 5)]), "Earlier, 0 return e");
    assert_eq!(path(KERNEL, 0, &[]), "Earlier");
}

#[test]
fn a_call_with_no_return_is_not_taken_for_the_start() {
    let through_thunk = [
        (0, 6),
        (6, 9),
        (9, 15),
        (15, 17),
        (17, 22),
        (22, 14),
        (14, 2 * FAR),
    ];
    assert_eq!(
        path(KERNEL, 0, &through_thunk),
        "0 conditional 6, 0 call 9, 1 indirect jump f, 1 jump 11, 1 return 16, 0 return e"
    );
    assert_eq!(
        path(0x1000, 0, &[(0, 6), (6, 9), (9, 15), (15, 14)]),
        "Earlier, 0 indirect jump f, 0 return e"
    );
}
