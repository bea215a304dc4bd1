//! Control flow in machine code: instructions, successors, calls, jump tables and function entries.
//!
//! Files may be stripped and may hold data among their code, so a [`Graph`] is a best guess. Each
//! [`Edge`] says what evidence there is for it.

pub(crate) mod calls;
pub(crate) mod decode;
mod graph;
pub(crate) mod image;
mod instruction;
mod returns;
pub mod stg;
mod sweep;
mod symbols;
mod tables;

use std::marker::PhantomData;
use std::ops::Range;

pub use calls::direct_calls;
pub use decode::{Flow, Node};
pub use graph::{Edge, EdgeKind, Graph};
pub use instruction::{Instruction, Landmark, Recent, Targets};
pub use returns::Returns;
pub use tables::JumpTable;

use crate::arch::NativeInstruction;
use crate::{ElfAddress, ElfFile};
use image::Image;
use returns::Callees;
use symbols::Symbols;

/// The most bytes that one graph spans.
pub const SPAN_LIMIT: u64 = 1 << 20;

/// A file's machine code, and what has been learnt about its functions so far.
#[derive(Debug)]
pub struct Code<I = NativeInstruction> {
    elf: ElfFile,
    symbols: Symbols,
    callees: Callees,
    instructions: PhantomData<I>,
}

impl<I: Instruction> Code<I> {
    /// Reads the file's symbols and imports. Those that cannot be read count as none.
    pub fn new(elf: &ElfFile) -> Self {
        Self {
            elf: elf.clone(),
            symbols: Symbols::read(elf),
            callees: Callees::default(),
            instructions: PhantomData,
        }
    }

    /// The graph of the code in `span`, truncated to [`SPAN_LIMIT`]. It also holds, for each
    /// jump out of the span, a path from there to a return if one is near.
    ///
    /// If the span starts inside an instruction, the first few instructions are decoded wrongly.
    pub fn graph(&mut self, span: Range<ElfAddress>) -> Graph<I> {
        let limit = span.start.0.saturating_add(SPAN_LIMIT);
        let span = span.start.0..span.end.0.clamp(span.start.0, limit);
        let mut image = Image::new(&self.elf);
        let landmarks = sweep::Landmarks::find::<I>(&mut image, &self.symbols, &span);

        let mut search = self.callees.search(&self.symbols);
        let mut nodes = sweep::sweep(&mut image, &mut search, &span, &landmarks.starts);
        sweep::follow_exits(&mut image, &mut search, &span, &mut nodes);

        let mut graph = Graph::of_nodes(nodes, &self.symbols);
        let table_edges = tables::edges(&mut image, &graph, &span, &landmarks.references);
        graph.link(table_edges);
        graph
    }
}
