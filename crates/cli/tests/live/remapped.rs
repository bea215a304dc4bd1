//! Text that a program has moved keeps its file's identity, rules and names.

use crate::harness::{Run, Workdir, program};

fn attached(arguments: &str) -> Run {
    let script = format!("exec {} {arguments}", program("remap"));
    Workdir::with(&[]).start(&script).record_from_cue()
}

#[test]
fn text_on_transparent_huge_pages_is_named() {
    for arguments in ["thp whole before", "thp whole after", "thp part after"] {
        let run = attached(arguments);
        run.assert_moved_text();
        assert!(run.figure("/finished/in_bpf") > 0.0);
    }
}

#[test]
fn text_in_a_memfd_is_named() {
    for arguments in ["memfd whole after", "memfd part before"] {
        let run = attached(arguments);
        run.assert_moved_text();
        assert!(run.figure("/finished/in_bpf") > 0.0);
    }
}

#[test]
fn a_copy_that_opens_with_the_elf_header_is_not_taken_for_the_file() {
    for to in ["thp", "memfd"] {
        Run::of(&["record", "--", &program("remap-low"), to, "whole"]).assert_moved_text();
    }
}

#[test]
fn short_children_inherit_the_moved_text() {
    for to in ["thp", "memfd"] {
        let run = Run::of(&["record", "--", &program("remap"), to, "whole", "forks"]);
        run.assert_moved_text();
    }
}

#[test]
fn generated_code_is_never_taken_for_moved_text() {
    for to in ["jit", "elsewhere"] {
        let run = Run::of(&["record", "--", &program("remap"), to, "part"]);
        assert_eq!(run.stacks.with("moved_inner").total(), 0);
        let generated = run.stacks.with("[anon]_[j]");
        assert!(run.stacks.share(&generated) > 0.5, "{}", run.stacks);
    }
}
