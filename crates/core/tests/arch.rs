//! Outside `arch` folders, no code names an architecture's registers, instructions or hardware.
//! Comments may, and so may the tests at the end of a file, whose data is often a real machine's.

use std::fs;
use std::path::{Path, PathBuf};

/// These count anywhere, in any letter case.
const FRAGMENTS: &str = "x86 amd64 x64_ endbr sysvec common_interrupt entry_syscall retpoline \
    cpu_core cpu_atom next_ip mnemonic near_branch ip_rel asm! aarch64 arm64 armv8 \
    yaxpeax pacia autia xpac tpidr el0_ el1_ el1h el0t";
/// These count as words, or between an identifier's underscores, in any letter case.
const WORDS: &str = "rax rbx rcx rdx rsi rdi rbp rsp rip r8 r9 r10 r11 r12 r13 r14 r15 eax ebx ecx \
    edx eflags rflags int3 vex evex avx shstk intel amd zen lbr pebs ibs x0 x1 x8 x9 x16 x17 x19 x20 x21 x22 \
    x28 x29 x30 xzr lr pstate nzcv adrp stp ldp ldr blr bti pac brbe";
/// The fields of `pt_regs` that have no name above.
const FIELDS: &str = "ax bx cx dx si di bp ip cs orig_ax orig_x0";

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        _ if path.ends_with("arch") || path.ends_with("tests") => Vec::new(),
        Ok(entries) => Vec::from_iter(entries.flat_map(|it| sources(it.unwrap().path()))),
        Err(_)
            if path
                .extension()
                .is_some_and(|it| it == "rs" || it == "c" || it == "h") =>
        {
            vec![path]
        }
        Err(_) => Vec::new(),
    }
}

/// The first name in a line's code that belongs to an architecture.
fn offence(line: &str) -> Option<&'static str> {
    let code = line.split("//").next().unwrap().to_lowercase();
    let code = code.replace("\\x", "\\");
    let selects = ["target_arch", "\"arch/", "set_vendor("]
        .iter()
        .any(|it| code.contains(it));
    let words = Vec::from_iter(code.split(|c: char| !c.is_alphanumeric()));
    let fields = code.split("->").skip(1);
    let fields = fields.filter_map(|rest| {
        rest.split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
    });
    let fields = Vec::from_iter(fields);
    (FRAGMENTS.split(' ').find(|it| code.contains(it)))
        .or(WORDS.split(' ').find(|it| words.contains(it)))
        .or(FIELDS.split(' ').find(|it| fields.contains(it)))
        .filter(|_| !selects)
}

#[test]
fn names_are_seen_in_code_and_only_there() {
    for (line, expected) in [
        ("elf::R_X86_64_JUMP_SLOT => {}", Some("x86")),
        ("const CALLERS_RBP: usize = 1;", Some("rbp")),
        ("hit->value = regs->ax;", Some("ax")),
        ("let link = registers[X30];", Some("x30")),
        ("name.strip_prefix(spliced) // as rbp on x86", None),
        ("#include \"arch/x86_64/registers.h\"", None),
        ("#[cfg(target_arch = \"x86_64\")]", None),
    ] {
        assert_eq!(offence(line), expected, "{line}");
    }
}

#[test]
fn only_arch_folders_name_an_architecture() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let folders = fs::read_dir(crates).unwrap().flat_map(|it| {
        let root = it.unwrap().path();
        ["src", "bpf", "walker", "include", "preload"].map(|folder| root.join(folder))
    });
    let files = Vec::from_iter(folders.flat_map(sources));
    let mut found = Vec::new();
    for file in &files {
        let path = file.strip_prefix(crates).unwrap();
        let text = fs::read_to_string(file).unwrap();
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        found.extend(lines.zip(1..).filter_map(|(line, number)| {
            Some(format!("{}:{number}: {}", path.display(), offence(line)?))
        }));
    }
    assert!(files.len() > 100 && found.is_empty(), "{found:#?}");
}
