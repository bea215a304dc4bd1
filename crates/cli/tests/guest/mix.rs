//! Three rootwards in changing modes, on a machine that is short of everything. `scripts/stress`
//! runs it, with `ROOTWARD_MIX=SEED:SECONDS`.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use libbpf_rs::query::{MapInfoIter, ProgInfoIter};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::{
    Background, Cgroup, RECORDING, Run, force, in_guest, installed, java_in_its_jdk, program,
    rootward, script, wait_until,
};

const RECORDERS: u64 = 3;
/// The kernel's own caches grow and shrink by less, once they are dropped.
const MOST_GROWTH_KIB: u64 = 32 << 10;

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, end: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % end
    }

    fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len() as u64) as usize]
    }
}

/// A shell in a cgroup, which runs each load over and over.
struct Loads(Child);

impl Loads {
    fn start(cgroup: &Cgroup) -> Self {
        let [crowded, evicted, dear, recursion, probed] =
            ["crowded", "evicted", "dear", "recursion", "probed"].map(program);
        let loads = [
            format!("for each in 1 2 3 4 5 6 7 8; do {probed} 20; done; sleep 1"),
            format!("{crowded} threads 100; {crowded} hits 3200; {dear} wakes 4; sleep 2"),
            format!("{evicted} memfd compute 200; {evicted} file waker 20; {evicted} memfd hit 50"),
            format!("{recursion} 100000 0.2; /usr/bin/python3 -ISc 'sum(range(1000000))'; sleep 2"),
            // Threads die with walks parked, and with task work on its way.
            format!("{evicted} memfd waker 100000 & sleep 1; kill -9 $!; wait $! || [ $? = 137 ]"),
            "cat /var/tmp/large; sleep 5".into(),
            languages(),
        ];
        let again = |load| format!("(while :; do {load} || touch /var/tmp/harmed; done) &\n");
        let script = format!(
            "echo 0 >{}/cgroup.procs; truncate -s {}K /var/tmp/large\n{}wait",
            cgroup.0.display(),
            meminfo("MemTotal:"),
            String::from_iter(loads.map(again))
        );
        // Else the debug guest's verifier would take most of the time, with nothing attached.
        let mut shell = Command::new("sh");
        let script = format!("renice -n 12 -p $$; {script}");
        shell.args(["-c", &script]).process_group(0);
        shell
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Self(shell.spawn().unwrap())
    }
}

/// A moment of each other runtime.
fn languages() -> String {
    let [java, haskell, go] = ["java-chains", "hs-chain", "switches-go"].map(program);
    [
        "/usr/bin/perl -e 'sub inner { 1 until time > $^T + 1 } eval { inner() }'".into(),
        format!("/usr/bin/php -n {} 1", script("php", "chains.php")),
        format!(
            "/usr/bin/ruby --disable-gems {} 1",
            script("ruby", "chains.rb")
        ),
        format!("/usr/bin/luajit {} 1", script("luajit", "chains.lua")),
        format!("/usr/bin/node {} 1", script("node", "chains.js")),
        format!(
            "{} -Xmx64m -XX:+UseSerialGC -cp {java} Chains 1",
            java_in_its_jdk()
        ),
        format!("{haskell} leaf 1"),
        go,
        "/usr/lib/erlang/bin/erl +S 1 -noshell -eval 'lists:sum(lists:seq(1, 999999)), halt().'"
            .into(),
        format!(
            "{} {}/app.dll 1",
            installed("dotnet8/lib/dotnet/dotnet"),
            program("dotnet-chains")
        ),
    ]
    .join(" && ")
}

impl Drop for Loads {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

fn meminfo(name: &str) -> u64 {
    let text = fs::read_to_string("/proc/meminfo").unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name));
    line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

/// What the kernel holds for itself and cannot give back, in KiB.
fn kernel_memory() -> u64 {
    fs::write("/proc/sys/vm/drop_caches", "3").unwrap();
    ["SUnreclaim:", "VmallocUsed:", "Percpu:"]
        .map(meminfo)
        .iter()
        .sum()
}

fn modes() -> Vec<String> {
    let [probed, crowded, evicted] = ["probed", "crowded", "evicted"].map(program);
    vec![
        "record -F 199".into(),
        "record".into(),
        "record -e page-faults -c 10".into(),
        "record --off-cpu".into(),
        "record --off-cpu --wakers --min-wait 0".into(),
        "record --wall --wakers -F 99".into(),
        "trace tracepoint:sched:sched_process_fork".into(),
        "trace tracepoint:syscalls:sys_enter_write".into(),
        "trace kprobe:vfs_read".into(),
        "trace uprobe:libc:malloc".into(),
        format!("trace uprobe:{crowded}:probed"),
        format!("trace uprobe:{evicted}:probed"),
        format!("trace usdt:{probed}:shop:sale"),
        format!("branches {probed}:reach"),
    ]
}

/// The ways to defer a walk that this kernel has: its best, and from 7.3 that of syscall exit.
fn paths() -> &'static [&'static str] {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version = release
        .split('.')
        .take(2)
        .map(|it| it.parse::<u32>().unwrap());
    match version.ge([7, 3]) {
        true => &["", "syscall-exit"],
        false => &[""],
    }
}

/// Runs one rootward to one of its ends, and tells whether that was a kill.
fn record_once(dice: &mut Dice, targets: &[String]) -> bool {
    let mut line = format!("{} {}", dice.pick(&modes()), dice.pick(targets));
    // The others take on each runtime as they meet it.
    if dice.below(2) == 0 && !line.starts_with("branches") {
        line += " --runtime ";
        line += &Vec::from_iter(rootward::Runtimes::names()).join(",");
    }
    let (fate, seconds) = (dice.below(8), Duration::from_millis(dice.below(40_000)));
    let path = *dice.pick(paths());
    println!("{line} {path}: fate {fate} after {seconds:?}");
    let words = Vec::from_iter(line.split(' '));
    let (mut command, folder) = Run::prepare(&words);
    if words[0] == "branches" {
        command = rootward();
        command.args(&words);
    }
    force(&mut command, path);
    // Tables are slow to build here.
    command.env("ROOTWARD_CACHE_DIR", "/var/cache/mix");
    let mut recording = Background::start((command, folder));
    // The first fate strikes at any point of the start.
    if fate != 0 {
        recording = recording.after(RECORDING);
    }
    std::thread::sleep(seconds);
    match fate {
        0..=2 => return true,
        3 => {
            recording.signal(Signal::STOP);
            std::thread::sleep(seconds / 4);
            recording.signal(Signal::CONT);
        }
        _ => {}
    }
    if words[0] == "branches" {
        recording.signal(Signal::INT);
        assert!(
            recording.child.wait().unwrap().success(),
            "{}",
            recording.stream("stderr")
        );
        return false;
    }
    let run = recording.interrupt();
    assert!(run.output.status.success(), "{line}");
    run.assert_losses_counted();
    // A waker's frames follow its sleeper's, which is more than a chain describes.
    let plain = run
        .stacks
        .filter(|frames| !frames.iter().any(|it| it == "--"));
    plain.judge_chain(&format!("*;enter;{}compute", "descend;".repeat(30)));
    plain.judge_chain("*;start_thread;hammer");
    false
}

#[test]
fn three_rootwards_under_every_pressure_leave_the_machine_as_it_was() {
    let setting = std::env::var("ROOTWARD_MIX").unwrap_or_default();
    let given = setting.split_once(':').filter(|_| in_guest());
    let (seed, seconds) = given.expect("run this through scripts/stress");
    let (seed, seconds): (u64, u64) = (seed.parse().unwrap(), seconds.parse().unwrap());
    let read = |path| fs::read_to_string(path).unwrap();
    let settings = || {
        let objects = (
            ProgInfoIter::default().count(),
            MapInfoIter::default().count(),
        );
        let files = [
            "/sys/kernel/tracing/uprobe_events",
            "/proc/sys/kernel/perf_event_max_sample_rate",
        ];
        (objects, files.map(read))
    };
    let (before, cgroup) = (settings(), Cgroup::new("mix"));
    let (ended, killed) = (AtomicU64::new(0), AtomicU64::new(0));

    // The first part fills the caches that the kernel keeps for good.
    let memory = [(0, seconds / 6), (1, seconds - seconds / 6)].map(|(part, seconds)| {
        let (loads, begun) = (Loads::start(&cgroup), Instant::now());
        let (shell, folder) = (loads.0.id(), cgroup.0.display());
        let targets = [
            format!("-p {shell}"),
            format!("--cgroup {folder}"),
            "-a".into(),
        ];
        std::thread::scope(|scope| {
            for recorder in 0..RECORDERS {
                let mut dice = Dice((seed * 2 + part) * RECORDERS + recorder);
                let (targets, ended, killed) = (&targets, &ended, &killed);
                scope.spawn(move || {
                    while begun.elapsed().as_secs() < seconds {
                        let was_killed = record_once(&mut dice, targets);
                        if was_killed { killed } else { ended }.fetch_add(1, Relaxed);
                    }
                });
            }
        });
        assert!(!fs::exists("/var/tmp/harmed").unwrap(), "a load failed");
        drop(loads);
        wait_until("all that was loaded to go", || settings() == before);
        std::thread::sleep(Duration::from_secs(5));
        kernel_memory()
    });
    println!("{ended:?} recordings ended, {killed:?} were killed; the kernel's KiB: {memory:?}");
    assert!(memory[1] < memory[0] + MOST_GROWTH_KIB);
}
