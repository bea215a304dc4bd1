//! Names programs that are built here, against what their sources and other tools say.

mod agreement;
mod debug_files;
mod debuginfod;
mod debuginfod_config;
mod go;
mod hostile;
mod kernel;
mod symbols;
mod workshop;
