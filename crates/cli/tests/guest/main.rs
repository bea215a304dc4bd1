//! Tests that record, change or overload the whole machine, and so run only in a guest.

#[path = "../harness/mod.rs"]
mod harness;

mod cpus;
mod identity;
mod large;
mod machine;
mod mix;
mod overload;
mod paranoid;
mod sweep;
