//! Building the programs that the tests examine.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Runs a tool to its successful end, and gives what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|e| panic!("{command:?}: {e}; run scripts/setup"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {errors}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Where `compile` leaves a program.
pub fn program_path(directory: &Path, compiler: &str, source: &str) -> PathBuf {
    directory.join(format!("{source} {compiler}").replace(|c: char| !c.is_alphanumeric(), "_"))
}

/// Compiles a file of `tests/programs` into `directory`, with a command such as `gcc -O2`.
pub fn compile(directory: &Path, compiler: &str, source: &str) -> PathBuf {
    let program = program_path(directory, compiler, source);
    let source = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/programs")
        .join(source);
    // A library must follow what uses it.
    let (libraries, words): (Vec<_>, Vec<_>) = compiler
        .split(' ')
        .partition(|word| word.starts_with("-l") && !word.contains('='));
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).arg("-o").arg(&program);
    run(command.arg(source).args(libraries));
    program
}
