//! What instructions do to a frame, for the passes that derive rules from machine code.

mod effect;
mod idioms;
mod outlook;
mod prologue;
mod state;

pub(crate) use effect::{Effects, along};
pub(crate) use idioms::{
    child_of_clone, follows_trap, is_computed, is_glibcs_clone, parting, starts_signal_return,
};
pub(crate) use outlook::{Outlook, exit};
pub(crate) use prologue::starts_function;
pub(crate) use state::State;
