//! Symbolization of addresses in files and in the kernel.
//!
//! Internal to rootward: any release may change any of it.
//!
//! A [`SymbolLoader`] finds the files that hold a [`Subject`]'s symbols and gives a [`FileNames`].
//! [`KernelNames`] does the same for the running kernel. Nothing here fails: what cannot be
//! symbolized stays unnamed, with advice for the user.

mod advice;
mod arch;
mod clones;
mod constraints;
#[cfg(feature = "debuginfod")]
mod debuginfod;
mod demangle;
mod dwarf;
mod file_names;
mod folding;
mod function_bounds;
mod go;
mod kallsyms;
mod kernel;
mod limits;
mod loader;
mod locate;
mod plt;
mod range_map;
mod root;
mod sectionless;
mod subject;
mod symbol_table;
mod unopened;
mod vdso;

pub use clones::{Piece, has_other_parameters, split_clone};
pub use demangle::{demangle, is_rust};
pub use file_names::{Defined, FileNames, Frame, Names};
pub use function_bounds::FunctionBounds;
pub use kernel::{KernelFrame, KernelNames};
pub use loader::{Download, Options, Progress, SymbolLoader};
pub use root::Root;
pub use subject::{CodeSegment, Subject};
pub use unopened::Unopened;
pub use vdso::own_vdso;
