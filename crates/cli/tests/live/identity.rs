//! Every frame carries the identity of what ran, whatever has become of the file.

use std::process::Command;

use rustix::process::Signal;

use crate::harness::{Background, MAIN, Run, Workdir, program, while_we_are_stopped};

/// Runs a script while rootward is stopped, so that it learns of each file too late.
fn record_late(workdir: &Workdir, script: &str) -> Run {
    workdir.record(&while_we_are_stopped(script))
}

#[test]
fn an_evicted_first_page_costs_the_kernel_the_build_id_and_not_us() {
    let run = Run::of(&["record", "--", &program("first-page")]);
    let said = run.stdout();
    let counts = Vec::from_iter(said.split_whitespace().map(|n| n.parse::<u32>().unwrap()));
    let [found_before, missed_before, found, missed] = counts[..] else {
        panic!("{said}");
    };
    eprintln!("found and missed by the kernel, resident and then evicted: {said}");
    assert!(found_before > missed_before && missed > found, "{said}");
    run.stacks
        .assert_chain(&format!("{MAIN};without_first_page;work"));
    assert_eq!(run.identity_of("work"), "e".repeat(16));
    run.assert_identified();
}

#[test]
fn a_program_deleted_or_renamed_over_before_we_attach_keeps_its_names() {
    for change in ["rm twin-a", "mv twin-b twin-a"] {
        let workdir = Workdir::with(&["twin-a", "twin-b"]);
        let target = workdir.start("exec ./twin-a cued");
        workdir.run(change);
        target.record_from_cue().assert_twin("a");
    }
}

#[test]
fn programs_that_follow_one_another_at_one_path_keep_their_names() {
    for change in ["cp twin-b app", "mv twin-b app"] {
        let workdir = Workdir::with(&["twin-a", "twin-b"]);
        let run = workdir.record(&format!(
            "touch -r twin-a twin-b; cp -p twin-a app; ./app 0.2
             {change}; touch -r twin-a app; ./app 0.2; rm app"
        ));
        run.assert_twin("a");
        run.assert_twin("b");
    }
}

#[test]
fn a_program_run_from_a_memfd_is_named() {
    let workdir = Workdir::with(&["starter", "twin-a"]);
    let run = workdir.record("./starter memfd 1 0.2 twin-a");
    run.assert_twin("a");
}

/// Runs a script in a mount namespace where `merged/app` is `twin-a`, from an overlay's lower layer.
fn on_overlay(script: &str) -> String {
    format!(
        "grep -q overlay /proc/filesystems || modprobe overlay
         mkdir lower top merged; cp twin-a lower/app
         exec unshare -m sh -ec 'mount -t tmpfs none top; mkdir top/upper top/work
             mount -t overlay -o lowerdir=lower,upperdir=top/upper,workdir=top/work none merged
             {script}'"
    )
}

#[test]
fn a_program_on_overlayfs_is_walked_in_bpf() {
    let workdir = Workdir::with(&["twin-a"]);
    let run = workdir
        .start(&on_overlay("exec merged/app cued"))
        .record_from_cue();
    run.assert_twin("a");
    assert!(run.figure("/finished/in_bpf") > run.figure("/finished/snapshot"));
}

#[test]
fn a_program_on_overlayfs_is_named_before_and_after_it_is_copied_up() {
    let script = on_overlay("merged/app 0.2; cat twin-b >merged/app; merged/app 0.2");
    let run = Workdir::with(&["twin-a", "twin-b"]).record(&script);
    run.assert_twin("a");
    run.assert_twin("b");
}

#[test]
fn a_process_that_has_gone_is_named_from_its_file() {
    record_late(&Workdir::with(&["twin-a"]), "./twin-a 0.1").assert_twin("a");
}

/// Stops rootward until the loader has got so far.
fn record_loader_late(arguments: &str, so_far: &str) -> Run {
    let script = format!(
        "./loader {arguments} &
         until {so_far}; do sleep 0.01; done; sleep 0.02; kill -CONT $PPID; wait $!"
    );
    let programs = ["loader", "twin-a.so", "twin-b.so", "twin-text-first.so"];
    record_late(&Workdir::with(&programs), &script)
}

#[test]
fn a_library_overwritten_before_we_open_it_never_gets_its_successors_names() {
    let run = record_loader_late(
        "overwritten 2 0.4 twin-a.so twin-b.so",
        "cmp -s library.so twin-b.so",
    );
    run.stacks
        .assert_chain(&format!("{MAIN};call_b;enter;b_outer;b_inner"));
    let successor = run.stacks.with("loader").share(&run.stacks.with("b_inner"));
    assert!(successor < 0.6, "{}", run.stacks);
}

#[test]
fn a_library_with_no_path_is_opened_after_its_mapping_has_been_split() {
    let run = record_loader_late(
        "memfd 1 0.6 twin-text-first.so",
        "grep -q memfd /proc/$!/maps",
    );
    run.stacks
        .assert_chain(&format!("{MAIN};call_a;enter;a_outer;a_inner"));
    run.assert_identified();
}

#[test]
fn a_file_that_cannot_be_had_says_so_in_its_frames() {
    for change in ["rm app", "cp twin-b app", "mv twin-b app"] {
        let workdir = Workdir::with(&["twin-a", "twin-b"]);
        let run = record_late(&workdir, &format!("cp twin-a app; ./app 0.1; {change}"));
        run.assert_not_crossed();
        let ran = run.stacks.with("side-a");
        let says_so =
            |frame: &String| frame.starts_with("app+0x") && frame.ends_with("unavailable]");
        let marked = ran.filter(|frames| frames.iter().any(says_so));
        assert!(ran.share(&marked) > 0.9, "{ran}");
        assert_eq!(ran.incomplete().total(), ran.total());
        assert!(run.figure("/frames/identified_share") < 1.0);
        assert!(run.stderr().contains("/app: it was gone before"));
    }
}

#[test]
fn build_ids_of_any_length_are_kept() {
    for (name, id) in [
        ("twin-id-16", format!("{:032}", 16)),
        ("twin-id-32", format!("{:064}", 32)),
    ] {
        let run = Run::of(&["record", "--", &program(name), "0.05"]);
        assert_eq!(run.identity_of("a_inner"), id);
    }
}

#[test]
fn a_file_with_no_build_id_goes_by_its_contents() {
    let workdir = Workdir::with(&["twin-a-no-id", "twin-b-no-id"]);
    let run =
        workdir.record("cp twin-a-no-id copy; ./twin-a-no-id 0.1; ./copy 0.1; ./twin-b-no-id 0.1");
    for side in ["a", "b"] {
        let file = workdir.path(&format!("twin-{side}-no-id"));
        let sum = Command::new("sha256sum").arg(file).output().unwrap().stdout;
        let expected = format!("sha256:{}", String::from_utf8_lossy(&sum[..32]));
        assert_eq!(run.identity_of(&format!("{side}_inner")), expected);
    }
    run.assert_identified();
}

#[test]
fn kernel_and_vdso_frames_are_identified_and_named() {
    let run = Run::of(&["record", "--", &program("kernel-work"), "vdso"]);
    let frames = run.frames(|frame| frame.file == "[vdso]");
    let named = frames.iter().filter(|f| f.name.ends_with("clock_gettime"));
    assert!(named.count() > 0, "{frames:?}");
    run.stacks.assert_chain(&format!("{MAIN};read_clock"));
    run.assert_identified();

    let run = Run::of(&["record", "--", &program("kernel-work"), "open", "/"]);
    let notes = std::fs::read("/sys/kernel/notes").unwrap();
    let notes = String::from_iter(notes.iter().map(|byte| format!("{byte:02x}")));
    let id = run.identity_of(crate::harness::arch::SYSTEM_CALL);
    assert!(id.len() >= 16 && notes.contains(&id), "{id}");
    assert!(run.figure("/frames/named_share") > 0.99);
}

#[test]
fn an_unloaded_bpf_program_never_takes_its_neighbours_name() {
    let run = record_late(
        &Workdir::with(&["kernel-work"]),
        "./kernel-work bpf; sleep 0.2",
    );
    let running = run.stacks.with("bpf_test_run_[k]");
    let is_other =
        |frame: &String| frame.starts_with("bpf_prog_") && !frame.contains("own_program");
    let misnamed = running.filter(|frames| {
        frames
            .windows(2)
            .any(|call| call[0] == "bpf_test_run_[k]" && is_other(&call[1]))
    });
    assert!(running.total() > 20 && misnamed.total() == 0, "{running}");
}

#[test]
fn a_bpf_program_loaded_while_we_record_is_identified_by_its_tag() {
    let words = ["record", "--", &program("kernel-work"), "bpf-stays"];
    let recording = Background::until("still loaded", &words);
    recording.signal(Signal::TERM);
    let run = recording.finish();
    let frames = run.frames(|frame| frame.name.ends_with("_own_program"));
    assert!(!frames.is_empty(), "{}", run.stacks);
    for frame in frames {
        assert_eq!(frame.file, "[bpf]");
        assert_eq!(
            frame.name,
            format!("bpf_prog_{}_own_program", frame.build_id)
        );
    }
    run.assert_identified();
}

#[test]
fn a_bpf_program_does_not_get_the_name_of_the_next_at_its_address() {
    let words = ["record", "--", &program("kernel-work"), "bpf-replaced"];
    let recording = Background::until("still loaded", &words);
    recording.signal(Signal::TERM);
    let run = recording.finish();
    assert!(
        !run.frames(|frame| frame.name.ends_with("_later"))
            .is_empty()
    );
    assert!(
        !run.stacks.to_string().contains("never_ran"),
        "{}",
        run.stacks
    );
}
