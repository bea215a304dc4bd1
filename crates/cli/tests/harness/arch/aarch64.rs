//! What the tests need to know of arm64.

use super::Flow;

pub const LIBC: &str = "/usr/lib/aarch64-linux-gnu/libc.so.6";
/// The compiler's options for code whose branches are protected, and for code whose are not.
pub const PROTECTION: [&str; 2] = ["-mbranch-protection=standard", "-mbranch-protection=none"];
/// The frames from the root to `main` under musl.
pub const MUSL_MAIN: &str = "*;main";
/// A kernel function that every system call runs under.
pub const SYSTEM_CALL: &str = "el0_svc";
/// What the names of the vDSO's functions begin with.
pub const VDSO: &str = "__kernel_";

/// Reads an instruction as objdump prints it.
pub fn flow_of(text: &str) -> Flow {
    match text.split(['\t', '.']).next().unwrap() {
        "ret" => Flow::Return,
        "bl" | "blr" => Flow::Call,
        "cbz" | "cbnz" | "tbz" | "tbnz" => Flow::Conditional,
        "b" if text.starts_with("b.") => Flow::Conditional,
        "b" | "br" => Flow::Jump,
        _ => Flow::Next,
    }
}
