//! Code whose identity can be tested only by changing the machine.

use std::fs;

use crate::harness::{Run, Workdir, in_guest, program};

#[test]
fn text_on_hugetlbfs_is_named() {
    assert!(in_guest(), "run this through scripts/guest");
    fs::write("/proc/sys/vm/nr_hugepages", "16").unwrap();
    Run::of(&["record", "--", &program("remap-low"), "hugetlbfs", "whole"]).assert_moved_text();
    let script = format!("exec {} hugetlbfs part before", program("remap"));
    let run = Workdir::with(&[]).start(&script).record_from_cue();
    run.assert_moved_text();
    assert!(run.figure("/finished/in_bpf") > 0.0);
}

#[test]
fn a_module_loaded_while_we_record_is_identified_and_named() {
    assert!(in_guest(), "run this through scripts/guest");
    let run = Workdir::with(&["kernel-work"]).record(
        "./kernel-work open /; modprobe overlay; mkdir one two merged; touch one/file
         unshare -m sh -ec 'mount -t overlay -o lowerdir=one:two none merged
             ./kernel-work open merged/file'",
    );
    let note = fs::read("/sys/module/overlay/notes/.note.gnu.build-id").unwrap();
    let id = String::from_iter(note[16..].iter().map(|byte| format!("{byte:02x}")));
    assert_eq!(run.identity_of("ovl_open"), id);
    assert_eq!(run.frames(|f| f.name == "ovl_open")[0].file, "[overlay]");
    run.assert_identified();
}
