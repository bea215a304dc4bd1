//! Picks which of a function's clones and parts to probe, so that each call counts once.

use std::collections::HashSet;

use rootward_elf::flow::Instruction as _;
use rootward_profile::BranchKind;
use rootward_symbols::{Piece, split_clone};

use crate::arch::Instruction;
use crate::arch::branches::{direct_target, kind_of, only_goes_on};

/// How much of a function's start is decoded: enough to reach a wrapper's call, or the end of a Go
/// function's stack check.
pub(super) const OPENING_BYTES: u64 = 128;
const MOST_ALIASES: usize = 8;

/// A symbol that is shown under the name that was asked for.
#[derive(Clone, Debug)]
pub(super) struct Variant {
    pub(super) symbol: String,
    pub(super) piece: Piece,
    pub(super) address: u64,
}

impl Variant {
    fn own_symbol(&self) -> &str {
        split_clone(&self.symbol).0.trim_end_matches(".abi0")
    }
}

/// Drops the variants that would count a call a second time. `opening` gives the first bytes of the
/// code at an address.
pub(super) fn counted_once(
    mut variants: Vec<Variant>,
    opening: impl Fn(u64) -> Vec<u8>,
) -> Vec<Variant> {
    variants.sort_by_key(|variant| variant.address);
    let wholes = || variants.iter().filter(|it| it.piece == Piece::Whole);
    let heads = HashSet::<_>::from_iter(wholes().map(Variant::own_symbol));
    let is_counted = |variant: &&Variant| match variant.piece {
        Piece::Cold => false,
        // GCC names a coroutine's parts after its frame's type.
        Piece::Continuation if variant.symbol.contains(".Frame.") => heads.is_empty(),
        Piece::Continuation => !heads.contains(variant.own_symbol()),
        // A clone always counts: if it calls the original, that is recursion and not a wrapper.
        Piece::Whole if split_clone(&variant.symbol).0 != variant.symbol => true,
        Piece::Whole => {
            let callee = first_callee(&opening(variant.address), variant.address);
            let callee = callee.filter(|&address| address != variant.address);
            let mut there = wholes()
                .filter(|it| Some(it.address) == callee)
                .take(MOST_ALIASES);
            !there.any(|other| are_kin(variant, other))
        }
    };
    let mut counted = Vec::from_iter(variants.iter().filter(is_counted).cloned());
    counted.dedup_by_key(|variant| variant.address);
    counted
}

/// Whether two symbols come from one function in the source. Overloads do not. A constructor's or
/// destructor's variants differ in one digit.
fn are_kin(one: &Variant, other: &Variant) -> bool {
    let [one, other] = [one, other].map(Variant::own_symbol);
    let same = std::iter::zip(one.bytes(), other.bytes());
    let (before, rest) = one
        .as_bytes()
        .split_at(same.take_while(|(a, b)| a == b).count());
    one == other
        || one.starts_with("_Z")
            && matches!(
                (before, rest),
                ([.., b'C' | b'D'], [b'0'..=b'5', b'E' | b'I' | b'B', ..])
            )
            && rest.get(1..) == other.as_bytes().get(before.len() + 1..)
}

/// The target of the code's first branch, if that is a direct call or an unconditional jump.
fn first_callee(opening: &[u8], address: u64) -> Option<u64> {
    let turn = Instruction::decode_all(opening, address).find(|it| !only_goes_on(it))?;
    direct_target(&turn).filter(|_| matches!(kind_of(&turn), BranchKind::Call | BranchKind::Jump))
}
