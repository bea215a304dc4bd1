//! What instructions do to a frame, for the passes that derive rules from machine code.

mod effect;
mod idioms;
mod prologue;

pub(crate) use effect::{Describer, along};
pub(crate) use idioms::{
    child_of_clone, exit, follows_trap, is_computed, is_glibcs_clone, parting, starts_signal_return,
};
pub(crate) use prologue::starts_function;
