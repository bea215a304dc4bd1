//! Unwind rules, their tables and the stack walker.
//!
//! Internal to rootward: any release may change any of it.

mod arch;
mod cache;
mod cfi;
pub mod derive;
mod descriptor;
mod ending;
mod file_rules;
mod frame;
pub mod rule;
mod runtime_state;
pub mod state;
mod table;
mod walk;

pub use arch::signing::code_mask;
pub use cache::TableCache;
pub use cfi::{Caller, Cfi, FoundGoFunction, find_go_functions, is_go};
pub use ending::Ending;
pub use file_rules::{DerivedTable, FileRules};
pub use frame::{FileId, Frame, Item};
pub use table::{Error as TableError, Table};
pub use walk::{Code, CodeFile, Process, Stack, Steps, Walker, walk_foreign};
