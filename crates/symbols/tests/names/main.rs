//! Names programs that are built here, against what their sources and other tools say.

mod agreement;
#[path = "arch/x86_64/mod.rs"]
mod arch;
mod debug_files;
mod debuginfod;
mod debuginfod_config;
mod go;
mod hostile;
mod kernel;
mod symbols;
mod workshop;
