//! What an instruction does to the general registers and the stack, in four kinds of step.

use rootward_elf::Architecture;
use rootward_elf::flow::Graph;

use crate::arch::cfi;
use crate::arch::derive::Describer;
use crate::rule::SAVED_COUNT;

/// A general register, by its DWARF number.
pub type Reg = u8;
pub const FP: Reg = cfi::FP.0 as Reg;
pub const SP: Reg = cfi::SP.0 as Reg;
pub const REGISTER_COUNT: usize = cfi::PC.0 as usize;
/// The register in which a call leaves its return address, unless it pushes that.
pub const LINK: Option<Reg> = match Architecture::NATIVE.abi().link {
    Some(number) => Some(number as Reg),
    None => None,
};

/// The register of one of a rule's `saved`.
pub fn preserved(index: usize) -> Reg {
    cfi::PRESERVED[index].0 as Reg
}

/// The registers that a callee may change, as a bit mask.
pub fn scratch() -> u32 {
    let kept = (0..SAVED_COUNT).fold(1 << SP, |mask, index| mask | 1 << preserved(index));
    u32::MAX >> (32 - REGISTER_COUNT) & !kept
}

/// Whether a frame may keep its return address this far from its CFA.
pub fn may_hold_return(offset: i32) -> bool {
    match LINK {
        Some(_) => offset < 0,
        None => offset == -cfi::ENTRY_DEPTH,
    }
}

/// A register plus a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sum(pub Reg, pub i32);

impl Sum {
    pub fn plus(self, more: i32) -> Option<Self> {
        Some(Self(self.0, self.1.checked_add(more)?))
    }
}

/// Whether a store of `size` bytes at `offset` touches the word at `word`.
pub fn overwrites(offset: i32, size: u8, word: i32) -> bool {
    (-7..i64::from(size)).contains(&(i64::from(word) - i64::from(offset)))
}

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    /// The register becomes the sum.
    Set(Reg, Sum),
    /// The register becomes the word at this address.
    Load(Reg, Sum),
    /// Writes this many bytes at this address, from the register or else of unknown value.
    Store(Sum, u8, Option<Reg>),
    /// The registers in this bit mask get unknown values.
    Clobber(u32),
}

/// The effects of every node in a graph. What a callee does is not among them, since each pass
/// models that itself.
pub struct Effects {
    all: Vec<Effect>,
    /// For each node, the index in `all` of its first effect. A last entry marks the end.
    starts: Vec<usize>,
}

impl Effects {
    pub fn of_graph(graph: &Graph) -> Self {
        let (mut describer, mut all, mut starts) = (Describer::new(), Vec::new(), vec![0]);
        for index in 0..graph.nodes().len() {
            describer.describe(graph, index, &mut all);
            starts.push(all.len());
        }
        Self { all, starts }
    }

    pub fn of(&self, index: usize) -> &[Effect] {
        &self.all[self.starts[index]..self.starts[index + 1]]
    }
}
