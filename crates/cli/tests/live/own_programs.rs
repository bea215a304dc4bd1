//! Stack keys in other people's BPF programs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::process::Command;

use libbpf_rs::{MapCore, MapFlags, Object, ObjectBuilder};
use rootward::{Format, Profile, Recorder, StackKeys, Target};

use crate::harness::{Loaded, Stacks, program};

/// Loads a compiled object with rootward linked in.
pub fn load(keys: &StackKeys, path: &str) -> Object {
    let linked = keys.link(&fs::read(path).unwrap()).unwrap();
    let mut open = ObjectBuilder::default().open_memory(&linked).unwrap();
    for mut map in open.maps_mut() {
        if let Some(shared) = keys.map(map.name().to_str().unwrap()) {
            map.reuse_fd(shared).unwrap();
        }
    }
    open.load().unwrap()
}

/// All that a map from numbers to numbers holds.
pub fn entries(object: &Object, name: &str) -> Vec<(u64, u64)> {
    let map = object.maps().find(|map| map.name() == name).unwrap();
    let number = |bytes: Vec<u8>| u64::from_ne_bytes(bytes.try_into().unwrap());
    let value = |key: &[u8]| number(map.lookup(key, MapFlags::ANY).unwrap().unwrap());
    Vec::from_iter(map.keys().map(|key| (number(key.clone()), value(&key))))
}

pub fn folded(profile: &Profile) -> Stacks {
    let mut text = Vec::new();
    profile.write(Format::Folded, &mut text).unwrap();
    // These stacks have no thread to open with.
    let lines = String::from_utf8(text).unwrap();
    Stacks::parse(&String::from_iter(
        lines.lines().map(|line| format!("any;{line}\n")),
    ))
}

#[test]
fn the_example_finds_each_leak_to_the_byte() {
    let (folder, leaks) = (tempfile::tempdir().unwrap(), program("leaks"));
    let mut unfreed = Command::new(program("unfreed"));
    unfreed
        .args([&leaks, &leaks])
        .current_dir(&folder)
        .env_remove("SUDO_UID");
    let output = unfreed
        .env("ROOTWARD_CACHE_DIR", folder.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(
        said.starts_with("70000 bytes from\n    realloc\n    lose_grown\n    main\n"),
        "{said}"
    );

    let profile = Profile::read(&mut File::open(folder.path().join("unfreed.pb.gz")).unwrap());
    let stacks = folded(&profile.unwrap());
    for (function, bytes) in [
        ("lose_small", 5000),
        ("lose_grown", 70000),
        ("lose_aligned", 3000),
        ("tidy", 0),
    ] {
        let (exact, all) = stacks.judge_chain(&format!("_start;...;main;{function}"));
        assert_eq!((exact.total(), all.total()), (bytes, bytes), "{stacks}");
    }
}

#[test]
fn provisional_keys_are_merged() {
    let mut command = Command::new(program("evicted"));
    command.args(["memfd", "waker", "500"]);
    let mut keys = Recorder::new()
        .cache_dir(None)
        .stack_keys(Target::Command(command))
        .unwrap();
    assert!(keys.link(b"no object").is_err());
    let object = load(&keys, &program("by-stack.o"));
    let _link = object.progs_mut().next().unwrap().attach().unwrap();
    keys.wait(None).unwrap();

    let weights = entries(&object, "calls");
    let (profile, summary) = keys.profile("calls", "count", weights.clone());
    let (exact, all) =
        folded(&profile).judge_chain(&format!("*;enter;{}sleeper", "descend;".repeat(30)));
    assert_eq!(all.total(), 501);

    let provisional = Vec::from_iter(weights.iter().filter(|(key, _)| key & 1 == 1));
    if summary.paging_in == "uprobes only" {
        // A snapshot has such a key too, and nothing else does.
        assert_eq!((exact.total(), summary.finished.deferred), (0, 0), "{all}");
        assert_eq!(provisional.len() as u64, summary.finished.snapshot);
    } else {
        assert!(exact.total() >= 496 && exact.0.len() == 1, "{all}");
        assert!(provisional.len() > 400);
        let distinct =
            HashSet::<_>::from_iter(provisional.iter().map(|(key, _)| keys.frames(*key)));
        assert!(distinct.len() < 10, "{distinct:?}");
    }
}

/// It shows something only where a kernel preempts itself, and gives programs stacks of the CPU's.
#[test]
fn threads_that_interleave_in_a_uprobe_program_keep_their_own_variables() {
    let (path, count) = (program("crowded"), 64_000);
    let mut target = Loaded::start(&[&path, "hits", &count.to_string()]);
    let pid: u32 = target.pid().parse().unwrap();
    let recorder = Recorder::new().cache_dir(None);
    let keys = recorder.stack_keys(Target::Processes(vec![pid])).unwrap();
    let object = load(&keys, &program("interleaved.o"));
    let function = libbpf_rs::UprobeOpts {
        func_name: Some("probed".into()),
        ..Default::default()
    };
    let probe = object.progs_mut().next().unwrap();
    let _link = probe
        .attach_uprobe_with_opts(pid as i32, &path, 0, function)
        .unwrap();
    target.work();
    assert_eq!(entries(&object, "hits"), [(0, count)]);
}
