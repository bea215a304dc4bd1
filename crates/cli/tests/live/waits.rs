//! `--off-cpu`, `--wall` and `--wakers`.

use std::collections::HashSet;
use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::harness::{
    Background, Cgroup, MAIN, RECORDING, Run, Running, in_guest, on_thread, program,
};

fn workdir(options: &[&str], words: &[&str]) -> Run {
    Run::of(&[&["record"], options, &["--", &program("waits")], words].concat())
}

#[track_caller]
fn assert_near(microseconds: u64, seconds: f64) {
    // Emulation makes every hook slow.
    let tolerance = if in_guest() { 0.1 } else { 0.02 };
    let ratio = microseconds as f64 / 1e6 / seconds;
    eprintln!("{microseconds} µs is {ratio:.4} of {seconds} s");
    assert!(
        (ratio - 1.0).abs() <= tolerance,
        "{microseconds} µs is not {seconds} s"
    );
}

#[test]
fn blocked_time_is_what_the_program_measures() {
    for force in ["", "switch-out"] {
        let run = Run::forcing(
            force,
            &["record", "--off-cpu", "--", &program("waits"), "naps"],
        );
        assert_near(
            run.stacks.with("nap").total(),
            run.stdout().trim().parse().unwrap(),
        );
        run.stacks.assert_chain(&format!("{MAIN};naps;nap"));
        assert_eq!(run.by_count().with("nap").total(), 20);
        let leaves = run
            .stacks
            .with("nap")
            .filter(|frames| frames.last().unwrap().contains("bpf"));
        assert_eq!(leaves.total(), 0, "{leaves}");
    }
}

#[test]
fn a_process_that_joins_the_cgroup_late_has_no_earlier_time() {
    let cgroup = Cgroup::new("joined");
    let mut sleeper = Running::ready(Command::new("sh").args(["-c", "echo; read cue"]));
    let words = ["record", "--wall", "--cgroup", cgroup.0.to_str().unwrap()];
    let recording = Background::until(RECORDING, &words);
    std::thread::sleep(Duration::from_secs(1));
    let before_move = Instant::now();
    std::fs::write(cgroup.0.join("inner/cgroup.procs"), sleeper.pid()).unwrap();
    std::thread::sleep(Duration::from_millis(300));
    writeln!(sleeper.0.stdin.as_mut().unwrap()).unwrap();
    sleeper.0.wait().unwrap();
    let inside = before_move.elapsed().as_micros() as u64;
    let stacks = recording.finish().stacks;
    // A process leaves its CPU for the last time just after its parent is told.
    assert!(
        (300_000..inside + 100_000).contains(&stacks.total()),
        "{inside}: {stacks}"
    );
}

#[test]
fn a_process_that_joins_again_or_moves_within_the_cgroup_keeps_its_wait() {
    let cgroup = Cgroup::new("stayed");
    let mut sleeper = Running::ready(Command::new("sh").args(["-c", "echo; read cue"]));
    let pid = sleeper.pid();
    let move_to = |part| std::fs::write(cgroup.0.join(part).join("cgroup.procs"), &pid).unwrap();
    move_to("");
    let words = ["record", "--wall", "--cgroup", cgroup.0.to_str().unwrap()];
    let recording = Background::until(RECORDING, &words);
    std::thread::sleep(Duration::from_millis(500));
    ["", "inner"].into_iter().for_each(move_to);
    writeln!(sleeper.0.stdin.as_mut().unwrap()).unwrap();
    sleeper.0.wait().unwrap();
    let stacks = recording.finish().stacks;
    assert!(stacks.total() >= 500_000, "{stacks}");
}

#[test]
fn each_threads_wall_time_adds_up_to_its_life() {
    let run = workdir(&["--wall"], &["crowd"]);
    let stacks = Vec::from_iter(run.profile().stacks());
    assert_eq!(run.stdout().lines().count(), 3);
    for line in run.stdout().lines() {
        let figures = Vec::from_iter(line.split(' ').map(|word| word.parse::<f64>().unwrap()));
        let own = || {
            stacks
                .iter()
                .filter(|stack| stack.tid == Some(figures[0] as u32))
        };
        let for_a_cpu = own().filter(|stack| stack.frames[0].name == "[waiting for a CPU]");
        assert_near(
            own().map(|stack| stack.weight as u64).sum::<u64>() / 1000,
            figures[1],
        );
        let runnable = for_a_cpu
            .map(|stack| stack.weight as f64 / 1e9)
            .sum::<f64>();
        assert!(
            (runnable - figures[2]).abs() < 0.05 * figures[1],
            "{runnable} against {line}"
        );
    }
    run.stacks.assert_chain(&on_thread("live;work"));
    run.stacks.assert_chain(&on_thread("live;nap"));
}

#[test]
fn a_new_threads_first_wait_is_whole_and_not_its_parents() {
    let run = workdir(&["--wall", "--min-wait", "0"], &["churn", "500"]);
    run.by_count().assert_whole(0.99);
    let stacks = run.profile();
    let mut children = stacks.stacks().filter(|stack| stack.tid != stack.pid);
    assert!(children.all(|stack| stack.frames.iter().all(|frame| frame.name != "churn")));
}

#[test]
fn short_waits_keep_their_time() {
    let run = workdir(&["--off-cpu", "--min-wait", "1h"], &["naps"]);
    let short = run.stacks.with("[short waits]").total();
    assert_eq!(short, run.stacks.total());
    assert_near(short, run.stdout().trim().parse().unwrap());
    assert!(run.figure("/waits/short_count") >= 20.0);
    assert_eq!(run.figure("/events"), 0.0);
}

#[test]
fn a_thread_that_is_blocked_throughout_has_its_time_and_stack() {
    let target = Running::ready(Command::new(program("waits")).arg("listen_to_input"));
    for mode in ["--off-cpu", "--wall"] {
        let run = Run::of(&["record", mode, "-d", "0.5", "-p", &target.pid()]);
        run.stacks
            .assert_chain(&format!("{MAIN};listen_to_input;receive;read"));
        assert_near(
            run.stacks.with("vfs_read_[k]").total(),
            run.figure("/seconds"),
        );
    }
}

#[test]
fn waits_that_cross_the_start_or_the_end_are_counted_inside_it() {
    let mut target = Running::ready(Command::new(program("waits")).arg("listen_to_input"));
    std::thread::sleep(Duration::from_millis(200));
    let recording = Background::until(RECORDING, &["record", "--wall", "-p", &target.pid()]);
    std::thread::sleep(Duration::from_millis(300));
    target.0.stdin.as_mut().unwrap().write_all(b"x").unwrap();
    std::thread::sleep(Duration::from_millis(300));
    let run = recording.interrupt();
    // The kernel leaves the scheduler's frames out of a wait that is still open.
    let ends = ["__schedule_[k]", "pipe_read_[k]"];
    assert_eq!(
        run.by_count()
            .with("receive")
            .with("vfs_read_[k]")
            .filter(|f| ends.iter().any(|end| f.last().unwrap().ends_with(end)))
            .total(),
        2
    );
    run.stacks
        .assert_chain(&format!("{MAIN};listen_to_input;receive"));
    assert_near(run.stacks.total(), run.figure("/seconds"));
}

#[test]
fn each_of_32768_paths_is_kept() {
    let run = workdir(&["--off-cpu", "--min-wait", "0"], &["paths", "15"]);
    let waits = run.by_count().with("nap");
    let path = |frames: &[String]| {
        Vec::from_iter(
            frames
                .iter()
                .filter(|f| *f == "left" || *f == "right")
                .cloned(),
        )
    };
    let paths = HashSet::<_>::from_iter(waits.0.iter().map(|(frames, _)| path(frames)));
    assert_eq!(paths.len(), 32768);
    assert_eq!(run.figure("/whole_share"), 1.0);
}

#[test]
fn kernel_and_user_halves_are_never_crossed_and_no_call_is_interrupted() {
    let run = workdir(&["--wakers", "--min-wait", "0"], &["calls", "50"]);
    assert_eq!(run.stdout(), "undisturbed\n");
    // Some kernels hide a wake-up whose interrupt lands in another's process. Such a wait counts too.
    let mut waits = run.by_count();
    for (frames, _) in &mut waits.0 {
        frames.truncate(frames.iter().take_while(|it| *it != "--").count());
    }
    for (caller, call) in [
        ("nap", "nanosleep"),
        ("poll_nothing", "sys_poll"),
        ("await_epoll", "epoll_wait"),
    ] {
        let in_call = |frames: &[String]| {
            frames
                .iter()
                .any(|f| f.contains(call) && f.ends_with("_[k]"))
        };
        assert_eq!(waits.with(caller).filter(in_call).total(), 50, "{waits}");
        assert_eq!(waits.filter(in_call).total(), 50, "{waits}");
    }
}

#[test]
fn a_timer_is_blamed_and_not_the_thread_that_it_interrupted() {
    let run = workdir(&["--wakers", "--min-wait", "0"], &["beside_hog", "50"]);
    let (_, wakers) = run.by_count().with("nap").sides();
    assert_eq!(wakers.total(), 50, "{wakers}");
    let by_timer = wakers.with("[timer]").with("hrtimer_wakeup_[k]");
    assert_eq!(by_timer.total(), wakers.total(), "{wakers}");
    let with_user_frames = wakers.filter(|frames| frames[1..].iter().any(|f| !f.ends_with("_[k]")));
    assert_eq!(with_user_frames.total(), 0, "{wakers}");
    assert!(run.stderr().contains("woken by [timer]"));
}

#[test]
fn one_waker_of_many_is_charged_each_wait_once() {
    let run = workdir(&["--wakers", "--min-wait", "0"], &["broadcast", "10"]);
    let waits = run.by_count().with("await_gate").with("syscall");
    let (sleepers, wakers) = waits.sides();
    // A sleeper that is preempted on its way into the call can be woken without ever blocking.
    assert!((195..=200).contains(&waits.total()), "{waits}");
    assert_eq!(wakers.total(), waits.total());
    sleepers.assert_chain(&on_thread("await_gate;syscall"));
    wakers.assert_chain(&format!("{MAIN};broadcast;open_gate;syscall"));
}

#[test]
fn wake_ups_that_race_the_switch_keep_their_waker() {
    let run = workdir(
        &["--wakers", "--min-wait", "0"],
        &["rally", if in_guest() { "300" } else { "20000" }],
    );
    let waits = run
        .by_count()
        .filter(|frames| frames[0] == "echo" && frames.contains(&"receive".into()));
    let (sleepers, wakers) = waits.sides();
    assert!(waits.share(&wakers) >= 0.99, "{waits}");
    sleepers.assert_chain(&on_thread("echo;receive"));
    wakers.assert_chain(&format!("{MAIN};rally;transmit"));
}

#[test]
fn a_waker_outside_the_target_is_named_with_its_stack() {
    let mut target = Running::ready(Command::new(program("waits")).arg("listen_to_input"));
    let recording = Background::until(RECORDING, &["record", "--wakers", "-p", &target.pid()]);
    // It stays until the recording ends, since nothing tells us of an outsider's files in time.
    let script = format!("exec {} speak 100000", program("waits"));
    let mut speaker = Command::new("sh");
    let speaker = speaker
        .args(["-c", &script])
        .stdout(target.0.stdin.take().unwrap());
    let speaker = Running(speaker.spawn().unwrap());
    std::thread::sleep(Duration::from_millis(800));
    let run = recording.interrupt();

    run.by_count()
        .with("receive")
        .sides()
        .1
        .assert_chain(&format!("{MAIN};speak;transmit"));
    assert!(
        run.profile()
            .stacks()
            .all(|stack| stack.pid == Some(target.0.id()))
    );
    let mut longest = run.summary["waits"]["longest"].as_array().unwrap().iter();
    let wait = longest
        .find(|wait| wait["waker"]["pid"] == speaker.0.id())
        .unwrap();
    assert_eq!(wait["sleeper"]["user_stack"][1], "receive");
    assert_eq!(wait["waker"]["user_stack"][1], "transmit");
}

#[test]
fn a_stall_leads_the_idle_workers() {
    let run = Run::of(&["record", "--off-cpu", "--", &program("stalled")]);
    let said = run.stderr();
    let (_, waits) = said.split_once("Longest waits:").unwrap();
    assert!(
        waits.lines().nth(2).unwrap().contains("stall < main"),
        "{said}"
    );
}

#[test]
fn the_table_of_wall_time_leads_with_who_waited() {
    let said = Run::of(&["record", "--wall", "--", &program("stalled")]).stderr();
    let (_, table) = said.split_once("Wall time").unwrap();
    assert!(table.lines().nth(2).unwrap().contains(" idle "), "{said}");
}
