//! What can befall rootward itself.

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use rootward::Profile;

use super::crowds::assert_paths_kept_or_lost;
use super::{Binaries, assert_covers, crowded, loaded, lost, probe_in, size};
use crate::harness::{Loaded, MAIN, Ordeal, Run, program, wrapped};

/// Records a target that does all its work while rootward is stopped.
fn unattended(mut target: Loaded, words: &[&str]) -> Run {
    let ordeal = Ordeal::begin(words, &target);
    ordeal.while_stopped(|| target.work());
    ordeal.end_with(target)
}

fn work() -> String {
    format!("{MAIN};take_milliseconds;work")
}

#[test]
fn being_stopped_costs_no_sample_of_known_code() {
    let milliseconds = size(400, 10_000);
    let run = unattended(crowded("milliseconds", milliseconds), &["record"]);
    assert_covers(&run, milliseconds as f64 / 1e3);
    run.stacks.assert_chain(&work());
    assert_eq!(run.reasons("lost"), []);
}

#[test]
fn programs_that_come_and_go_while_it_is_stopped_get_no_wrong_frame() {
    let binaries = Binaries::new(size(100, 2500));
    binaries.judge(&unattended(binaries.runner(), &["record"]));
}

#[test]
fn a_full_ring_loses_new_stacks_and_keeps_their_weight() {
    let count = size(1 << 15, 1 << 20);
    let run = unattended(crowded("paths", count), &["trace", &probe_in("crowded")]);
    assert_paths_kept_or_lost(&run, count);
    assert!((1..count).contains(&lost(&run, "ring buffer full")));
}

#[test]
fn a_full_count_map_spills_into_the_ring_and_then_into_one_sum() {
    let count = size(100_000, 1_000_000);
    let run = unattended(crowded("names", count), &["trace", &probe_in("crowded")]);
    let (exact, _) = run.stacks.judge_chain(&format!("{MAIN};take_names;probed"));
    assert_eq!(exact.total() + lost(&run, "count map full"), count);
    assert!((50_000..count).contains(&exact.total()));
}

#[test]
fn walks_that_find_no_place_to_park_are_cut() {
    let count = size(2500, 10_000);
    let mut target = loaded(&[&program("unruly"), "doze", &count.to_string()]);
    // Walks that begin as their threads fall asleep stay parked until user space takes over.
    let setting = "ROOTWARD_FORCE=$ROOTWARD_FORCE,switch-out";
    let ordeal = Ordeal::under(setting, &["record", "--off-cpu"], &target);
    target.work();
    ordeal.while_stopped(|| target.work());
    let stacks = ordeal.end_with(target).by_count();
    let (_, all) = stacks.judge_chain("*;*;enter;padded;doze");
    assert!(all.total() >= count * 9 / 10, "{all}");
    let cut = all.with("[incomplete: stack page not in memory]");
    assert!(cut.total() >= count - 2048 - count / 10, "{all}");
}

#[test]
fn being_killed_at_work_leaves_nothing_behind() {
    let probe = probe_in("crowded");
    for words in [&["trace", &probe][..], &["record", "--wall", "--wakers"]] {
        let mut target = crowded("milliseconds", 300);
        let ordeal = Ordeal::begin(words, &target);
        target.cue();
        std::thread::sleep(Duration::from_millis(50));
        ordeal.kill();
        target.await_line();
        target.assert_unharmed();
    }
}

#[test]
fn several_recordings_of_one_target_each_get_it_all_though_one_is_killed() {
    let count = size(16_000, 320_000);
    let mut target = crowded("hits", count);
    let cache = tempfile::tempdir().unwrap();
    let setting = format!("export ROOTWARD_CACHE_DIR={}", cache.path().display());
    let trace = ["trace", &probe_in("crowded")];
    let [first, second, killed, sampling] = std::thread::scope(|scope| {
        [&trace[..], &trace, &trace, &["record"]]
            .map(|words| scope.spawn(|| Ordeal::under(&setting, words, &target)))
            .map(|starting| starting.join().unwrap())
    });
    target.cue();
    killed.kill();
    target.await_line();
    for run in [first.end(), second.end()] {
        let (exact, _) = run.stacks.judge_chain("*;*;hammer;probed");
        assert_eq!(exact.total() + lost(&run, "too many walks at once"), count);
    }
    let stacks = sampling.end_with(target).stacks;
    stacks.assert_chain("*;*;hammer");
}

#[test]
fn a_disk_that_fills_costs_the_cache_and_sends_the_profile_elsewhere() {
    let (mut target, spare) = (crowded("milliseconds", 100), tempfile::tempdir().unwrap());
    let setting = format!(
        "mkdir disk; mount -t tmpfs -o size=8k,mode=700 none disk; echo older >disk/late.pb.gz
         export ROOTWARD_CACHE_DIR=disk/cache TMPDIR={}",
        spare.path().display()
    );
    let ordeal = Ordeal::under(&setting, &["record", "-o", "disk/late.pb.gz"], &target);
    // The descriptor keeps the file system for us to look at afterwards.
    let disk = File::open(format!("/proc/{}/cwd/disk", ordeal.recording.child.id())).unwrap();
    let on_disk = |name| {
        format!(
            "/proc/self/fd/{}/{name}",
            std::os::fd::AsRawFd::as_raw_fd(&disk)
        )
    };
    assert!(fs::write(on_disk("filler"), [0; 8192]).is_err());
    target.work();
    let run = ordeal.end();
    target.assert_unharmed();

    assert_eq!(run.output.status.code(), Some(1));
    run.stacks.assert_chain(&work());
    let rescued = fs::read_dir(&spare)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    assert!(run.stderr().contains(rescued.to_str().unwrap()));
    let profile = Profile::read(&mut File::open(rescued).unwrap()).unwrap();
    let stored: i64 = profile.stacks().map(|stack| stack.weight).sum();
    assert_eq!(stored as u64, run.stacks.total());
    assert_eq!(fs::read(on_disk("late.pb.gz")).unwrap(), b"older\n");
    assert_eq!(fs::read_dir(on_disk("")).unwrap().count(), 3);
}

#[test]
fn a_recording_outlives_a_folder_that_turns_read_only_with_the_temporary_one_in_it() {
    let mut target = crowded("milliseconds", 100);
    let setting = "mkdir disk; mount -t tmpfs none disk; export TMPDIR=disk";
    let ordeal = Ordeal::under(setting, &["record", "-o", "disk/late.pb.gz"], &target);
    let pid = ordeal.recording.child.id().to_string();
    let remount = [
        "-t",
        &pid,
        "-m",
        "-w",
        "mount",
        "-o",
        "remount,ro",
        "none",
        "disk",
    ];
    assert!(
        Command::new("nsenter")
            .args(remount)
            .status()
            .unwrap()
            .success()
    );
    target.work();
    let run = ordeal.end();

    let said = run.stderr();
    let (_, rest) = said.split_once("read-only").expect(&said);
    let rescued = rest
        .split(' ')
        .find(|word| word.ends_with("-late.pb.gz"))
        .unwrap();
    assert!(rescued.contains("/rootward-"), "{rescued}");
    let profile = Profile::read(&mut File::open(rescued).unwrap()).unwrap();
    let stored: i64 = profile.stacks().map(|stack| stack.weight).sum();
    assert_eq!(stored as u64, run.stacks.total());
}

/// What rootward says when it refuses to start under this limit.
fn refusal_under(limit: &str) -> String {
    let (command, _folder) = Run::prepare(&["record", "--", "true"]);
    let script = format!("ulimit {limit}; exec \"$@\"");
    let output = wrapped(&["sh", "-c", &script, "sh"], &command).output();
    let output = output.unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn few_descriptors_cost_only_the_frames_of_the_files_that_got_none() {
    let said = refusal_under("-n 20");
    assert!(said.contains("ulimit -n"), "{said}");
    let needed = said.split(' ').filter_map(|word| word.parse::<u64>().ok());
    let needed = needed.max().unwrap();

    let binaries = Binaries::new(size(200, 2000));
    let limit = format!("ulimit -n {needed}");
    let run = binaries
        .runner()
        .record_under(&limit, &["record", "--wall"]);
    assert!(binaries.judge(&run) > 0.0);
    assert!(run.stderr().contains("too few descriptors"));
    assert!(!run.stderr().contains("Too many open files"));
    assert!(run.stacks.in_system_calls().total() > 0);
}

#[test]
fn little_memory_costs_new_stacks_and_not_the_recording() {
    let (count, mebibytes) = size((1 << 17, 128), (1 << 20, 512));
    let limit = format!("ulimit -d {}", mebibytes << 10);
    let words = ["trace", &probe_in("crowded"), "-o", "out.html"];
    let run = crowded("paths", count).record_under(&limit, &words);
    assert_paths_kept_or_lost(&run, count);
    assert!(lost(&run, "memory limit reached") > 0 && run.figure("/whole_share") > 0.01);
}
