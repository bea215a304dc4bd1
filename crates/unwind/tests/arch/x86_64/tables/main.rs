//! Tables: their format, what they say of real and hostile files, and their cache.

#![cfg(target_arch = "x86_64")]

mod cache;
mod foreign;
mod format;
mod generated;
mod hostile;
mod image;
#[path = "../../../support/inputs.rs"]
mod inputs;
mod real;
mod reference;
#[path = "../../../support/mod.rs"]
mod support;

use inputs::{open, seeded};

const LIBC: &str = "/lib/x86_64-linux-gnu/libc.so.6";
