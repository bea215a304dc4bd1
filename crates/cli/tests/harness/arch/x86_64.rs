//! What the tests need to know of x86-64.

use super::Flow;

pub const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";
/// The compiler's options for code whose branches are protected, and for code whose are not.
pub const PROTECTION: [&str; 2] = ["-fcf-protection=full", "-fcf-protection=none"];
/// The frames from the root to `main` under musl.
pub const MUSL_MAIN: &str = "_start;*;main";
/// A kernel function that every system call runs under.
pub const SYSTEM_CALL: &str = "do_syscall_64";
/// What the names of the vDSO's functions begin with.
pub const VDSO: &str = "__vdso_";

/// Reads an instruction as objdump prints it.
pub fn flow_of(text: &str) -> Flow {
    match text
        .trim_start_matches("notrack ")
        .trim_start_matches("bnd ")
    {
        text if text.starts_with("ret") => Flow::Return,
        text if text.starts_with("call") => Flow::Call,
        text if text.starts_with("jmp") => Flow::Jump,
        text if text.starts_with('j') => Flow::Conditional,
        _ => Flow::Next,
    }
}
