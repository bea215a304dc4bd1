//! HotSpot's frames, against the stack traces that the JVM itself gives.

use std::process::Command;

use rootward::{Format, Recorder, Target};

use crate::harness::{
    Run, Running, Stacks, Told, Workdir, assert_forgeries_cut, in_guest, installed, program,
    script, wait_until,
};

const WORKER: &str = "a worker with a name of some length";
const TIERS: [&str; 4] = [
    "-Xint",
    "-XX:TieredStopAtLevel=1",
    "-XX:-TieredCompilation",
    "-XX:-Inline",
];

/// Declares each function as two tests: of Debian's JDK, and of those from conda-forge.
/// `scripts/check` knows the latter by the name of their module.
macro_rules! in_every_version {
    ($($test:ident),*) => {
        mod debian {
            $(#[test]
            fn $test() {
                super::$test(&crate::harness::java_in_its_jdk());
            })*
        }
        mod other_versions {
            $(#[test]
            fn $test() {
                for release in [8, 11, 21, 25] {
                    super::$test(&super::jdk(release));
                }
            })*
        }
    };
}

in_every_version!(
    chains_are_exact_in_each_tier,
    compiled_code_that_calls_the_interpreter_is_not_its_own_caller,
    calls_between_tiers_are_whole,
    intrinsics_have_their_true_callers,
    chains_are_exact_while_code_and_classes_come_and_go,
    a_monitor_shows_both_threads_also_in_a_container
);

fn jdk(release: u32) -> String {
    installed(&format!("java{release}/bin/java"))
}

fn record(options: &str, java: &str, flags: &str, rest: &[&str], cache: &Workdir) -> Run {
    eprintln!("{java} {flags} {rest:?}");
    Run::with(&Vec::from_iter(options.split(' ')), |command| {
        command
            .args(["--", java, "-Xmx128m"])
            .args(flags.split_whitespace())
            .args(rest);
        command.env("ROOTWARD_CACHE_DIR", cache.path("cache"));
    })
}

/// The worker's stacks, once it has told its chains.
fn at_work(stacks: &Stacks) -> Stacks {
    let is_other = |it: &String| it.starts_with("Chains.tell ") || it.starts_with("Chains.ready ");
    stacks.filter(|frames| frames[0] == WORKER && !frames.iter().any(is_other))
}

/// Demands exact chains of a run of `Chains`, and gives the worker's stacks.
#[track_caller]
fn assert_chains(java: &str, flags: &str, arguments: &str, cache: &Workdir) -> Stacks {
    let folder = program("java-chains");
    let rest = [
        &["-cp", &folder, "Chains"],
        &Vec::from_iter(arguments.split(' '))[..],
    ]
    .concat();
    let run = record("record -F 1999", java, flags, &rest, cache);
    let stacks = at_work(&run.stacks);
    assert!(
        stacks.total() > 0,
        "the worker has no name:\n{}",
        run.stacks
    );
    Told::parse(&run.stdout(), &["Chains.java"]).assert_exact(&stacks, 0.99);
    stacks
}

#[test]
fn an_unprivileged_user_gets_exact_chains() {
    let folder = Workdir::with(&[]);
    folder.run(&format!(
        "cp -r {}/. .; chmod -R a+rX .",
        program("java-chains")
    ));
    // Each thread's last samples may be cut, and in an emulator they stand for many ticks.
    let seconds = if in_guest() { "50" } else { "2" };
    let (java, folder) = (crate::harness::java_in_its_jdk(), folder.path(""));
    let command = [&java, "-Xmx128m", "-cp", &folder, "Chains", seconds];
    let run = crate::harness::record_unprivileged(&command);
    run.stacks.assert_whole(0.99);
    Told::parse(&run.stdout(), &["Chains.java"]).assert_exact(&at_work(&run.stacks), 0.99);
}

fn chains_are_exact_in_each_tier(java: &str) {
    let cache = Workdir::with(&[]);
    // An emulated JVM takes ten times as long to warm up, and its stubs for that are cut.
    let seconds = if in_guest() { "7" } else { "0.7" };
    for tier in TIERS {
        let stacks = assert_chains(java, tier, seconds, &cache);
        let line = |frames: &[String]| frames.join(";");
        let in_order =
            "Chains.relay (Chains.java)_[j];Java_Chains_relay;call_back;jni_CallStaticIntMethod";
        let called_back = stacks.under("Chains.calledBack").under("Chains.work");
        assert_eq!(
            called_back.share(&called_back.filter(|it| line(it).contains(in_order))),
            1.0
        );
        // The names of lambdas' classes have no numbers.
        // Under emulation, the thread's start takes a good part of its samples.
        let stacks = if in_guest() {
            stacks.under("Chains.work")
        } else {
            stacks
        };
        assert!(
            stacks.share(&stacks.with("Chains$$Lambda.run_[j]")) > 0.95,
            "{stacks}"
        );
    }
}

/// Such a call passes through a stub at the end of the caller's own code.
fn compiled_code_that_calls_the_interpreter_is_not_its_own_caller(java: &str) {
    let interpreted = ["many", "fail", "underRed", "underTan", "ready"];
    let flags = interpreted.map(|it| format!("-XX:CompileCommand=exclude,Chains::{it}"));
    let flags = format!("-XX:CompileCommand=quiet {}", flags.join(" "));
    assert_chains(java, &flags, "5", &Workdir::with(&[]));
}

fn chains_are_exact_while_code_and_classes_come_and_go(java: &str) {
    let flags = "-XX:ReservedCodeCacheSize=3m -XX:PerMethodRecompilationCutoff=-1";
    let stacks = assert_chains(java, flags, "1.5 deoptimize unload", &Workdir::with(&[]));
    for class in ["Red", "Tan"] {
        assert!(
            stacks.under(&format!("Chains${class}.applyAsInt")).total() > 0,
            "{stacks}"
        );
    }
}

fn a_monitor_shows_both_threads_also_in_a_container(java: &str) {
    let (workdir, folder) = (Workdir::with(&[]), program("java-monitors"));
    let command = format!("{java} -XX:-UsePerfData -cp {folder} Monitors");
    let target = workdir.start(&format!(
        "exec unshare --pid --mount --kill-child {command}"
    ));
    let stacks = Run::of(&["record", "--wakers", "-p", &target.pid(), "-d", "600ms"]).by_count();
    stacks.assert_whole(0.99);

    let (sleepers, wakers) = stacks
        .filter(|it| it[0] == "the thread that wants it")
        .under("Monitors.enter")
        .sides();
    // A thread that waits for a monitor also wakes by itself now and then.
    let wakers = wakers.filter(|it| it[0] != "[timer]");
    let has = |stacks: &Stacks, run: &str| stacks.filter(|it| it.join(";").contains(run));
    let waiting = has(
        &sleepers,
        "Monitors.waiter (Monitors.java:25)_[j];Monitors.enter (",
    );
    let waking = has(
        &wakers,
        "Monitors.holder (Monitors.java:15)_[j];Monitors.hold (",
    );
    assert!(
        waiting.total() >= 20 && sleepers.share(&waiting) > 0.9,
        "{sleepers}"
    );
    assert!(
        wakers.share(&waking.filter(|it| it[0] == "the thread that holds it")) > 0.9,
        "{wakers}"
    );

    let idle = stacks.filter(|it| it[0] == "the thread that idles, é世");
    assert_eq!(
        idle.with("Monitors.idler (Monitors.java:29)_[j]").total(),
        1,
        "{stacks}"
    );
}

#[test]
fn chains_are_exact_under_each_collector() {
    let cache = Workdir::with(&[]);
    for collector in ["Serial", "Parallel", "Z", "Shenandoah"] {
        assert_chains(
            "java",
            &format!("-XX:+Use{collector}GC"),
            "0.8 unload",
            &cache,
        );
    }
}

/// Records a program that takes its number of seconds. An emulator needs more of them.
fn record_for_a_while(java: &str, flags: &str, folder: &str, class: &str) -> Stacks {
    let (options, seconds) = match in_guest() {
        true => ("record -F 999", "10"),
        false => ("record -F 4999", "3"),
    };
    let rest = ["-cp", &program(folder), class, seconds];
    record(options, java, flags, &rest, &Workdir::with(&[])).stacks
}

#[track_caller]
fn assert_seldom_lost(stacks: &Stacks) {
    let lost = stacks.with("[incomplete: runtime's stack not understood]");
    // The manual states this cause.
    let lost = lost.filter(|it| !it.iter().any(|it| it.starts_with("DeoptimizationBlob")));
    assert!(stacks.share(&lost) < 0.002, "{lost}");
}

fn intrinsics_have_their_true_callers(java: &str) {
    let flags = "-XX:CompileCommand=dontinline,Intrinsics::*";
    let stacks = record_for_a_while(java, flags, "java-intrinsics", "Intrinsics");
    let [work, descend] = ["Intrinsics.lambda$", "Intrinsics.descend"];
    assert!(stacks.in_order(&[work]).total() > 1000, "{stacks}");
    for chain in [[descend, work], [work, descend]] {
        let stale = stacks.in_order(&chain);
        assert_eq!(stale.total(), 0, "{stale}");
    }
    assert_seldom_lost(&stacks);
}

#[test]
fn other_versions_have_whole_stacks_in_an_upcall() {
    let (cache, source) = (Workdir::with(&[]), script("java", "Upcalls.java"));
    let stacks = record("record", &jdk(25), "", &[&source], &cache).stacks;
    let called = stacks.in_order(&["upcall_stub"]);
    let placed = called.in_order(&["Upcalls.main", "qsort", "upcall_stub"]);
    assert!(
        called.total() > 300 && called.share(&placed) > 0.99,
        "{called}"
    );
}

/// The stacks of a run of `Adapted`, in which no adapter may have taken an old return address.
#[track_caller]
fn adapted(java: &str, flags: &str) -> Stacks {
    let commands = [
        "exclude,*Callee::applyAsInt",
        "exclude,Adapted::spread",
        "exclude,Adapted::wide",
        "dontinline,Adapted::*",
    ];
    let commands = commands.map(|it| format!("-XX:CompileCommand={it}"));
    let flags = format!("{flags} {}", commands.join(" "));
    let stacks = record_for_a_while(java, &flags, "java-adapted", "Adapted");
    for caller in ["Adapted.call", "Adapted.spread", "Adapted.gather"] {
        let adapted = stacks.in_order(&[caller, "I2C/C2I adapters"]);
        assert!(adapted.total() > 20, "{stacks}");
        for chain in [
            [caller, "Adapted.descend"],
            ["Adapted.descend", caller],
            [caller, caller],
        ] {
            let stale = stacks.in_order(&chain);
            assert_eq!(stale.total(), 0, "{stale}");
        }
    }
    stacks
}

fn calls_between_tiers_are_whole(java: &str) {
    assert_seldom_lost(&adapted(java, ""));
}

#[test]
fn an_adapter_is_whole_around_an_idle_collectors_barrier() {
    let stacks = adapted(&crate::harness::java_in_its_jdk(), "-XX:+UseShenandoahGC");
    stacks.in_order(&["I2C/C2I adapters"]).assert_whole(0.95);
}

#[test]
fn an_adapter_in_a_collectors_barrier_takes_no_old_return_address() {
    adapted(
        "java",
        "-XX:+UseShenandoahGC -XX:+UnlockDiagnosticVMOptions -XX:ShenandoahGCHeuristics=aggressive",
    );
}

#[test]
fn other_versions_have_exact_chains_with_their_new_layouts_of_objects() {
    let cache = Workdir::with(&[]);
    for flags in [
        "-XX:+UseZGC",
        "-XX:+UseShenandoahGC -XX:+UseCompactObjectHeaders",
    ] {
        assert_chains(&jdk(25), flags, "1 unload", &cache);
    }
}

#[test]
fn other_versions_show_a_virtual_thread_on_its_carrier() {
    let (cache, source) = (Workdir::with(&[]), script("java", "Virtual.java"));
    // Compiled frames alone are thawed another way.
    let compiled = "-XX:-TieredCompilation";
    for (release, flags) in [(21, ""), (25, ""), (21, compiled), (25, compiled)] {
        let run = record("record", &jdk(release), flags, &[&source], &cache);
        let inside = run
            .stacks
            .filter(|it| it.iter().any(|it| it.starts_with("Virtual.spin")));
        inside.assert_whole(0.99);
        let carried = inside.under("jdk.internal.vm.Continuation.run");
        let is_complete = |it: &[String]| {
            it.iter()
                .filter(|it| it.starts_with("Virtual.descend"))
                .count()
                == 401
        };
        let honest =
            carried.filter(|it| is_complete(it) != it.iter().any(|it| it == "[frozen frames]"));
        assert!(
            inside.share(&honest) > 0.99 && inside.total() > 300,
            "{inside}"
        );
        assert!(honest.with("[frozen frames]").total() > 0);
    }
}

#[test]
fn a_probe_has_javas_frames_up_to_the_exit() {
    let folder = program("java-chains");
    let probe = format!("trace uprobe:{folder}/librelay.so:call_back");
    let run = record(
        &probe,
        "java",
        "",
        &["-cp", &folder, "Chains", "1"],
        &Workdir::with(&[]),
    );
    Told::parse(&run.stdout(), &["Chains.java"]).assert_exact(&run.stacks, 0.99);
}

#[test]
fn names_outlast_the_cuts_of_a_recording() {
    let mut command = Command::new("java");
    let mut target = Running::ready(command.args(["-cp", &program("java-chains"), "Chains", "60"]));
    let lines = std::iter::repeat_with(|| target.line()).take_while(|it| it.starts_with("chain"));
    let told = Told::parse(&String::from_iter(lines), &["Chains.java"]);
    let targets = Target::Processes(vec![target.0.id()]);
    let mut recording = Recorder::new().cache_dir(None).start(targets).unwrap();
    for _ in 0..4 {
        let before = recording.progress().events;
        wait_until("samples", || recording.progress().events > before + 400);
        let (profile, mut folded) = (recording.cut().unwrap().0, Vec::new());
        profile.write(Format::Folded, &mut folded).unwrap();
        // The first line of output, which was not kept, is that chain.
        let stacks = at_work(&Stacks::parse(&String::from_utf8(folded).unwrap()));
        told.assert_exact(&stacks.filter(|it| !it.join(";").contains("Red")), 0.98);
    }
}

#[test]
fn forged_frames_are_cut_or_unnamed() {
    let rest = ["-cp", &program("java-forged"), "Forged"];
    let stacks = record("record", "java", "-Xint", &rest, &Workdir::with(&[])).stacks;
    assert_forgeries_cut(
        &stacks,
        &["circle", "wild_caller", "wild_return", "no_method"],
    );
    let wild = stacks.with("under_wild_method");
    assert_eq!(wild.share(&wild.with("[unknown Java]_[j]")), 1.0, "{wild}");
}

#[test]
fn a_jvm_that_is_not_understood_keeps_its_native_frames_and_says_why() {
    let workdir = Workdir::with(&[]);
    workdir.run(
        "cp -rs $(dirname $(dirname $(realpath $(command -v java)))) jdk; \
         cp --remove-destination $(realpath jdk/bin/java) jdk/bin/java; \
         cp --remove-destination $(realpath jdk/lib/libjli.so) jdk/lib; \
         sed 's/_orig_pc_offset/_else_pc_offset/g' jdk/lib/server/libjvm.so > libjvm.so; \
         mv libjvm.so jdk/lib/server",
    );
    let rest = ["-cp", &program("java-chains"), "Chains", "1"];
    let run = record("record", &workdir.path("jdk/bin/java"), "", &rest, &workdir);
    let said = "libjvm.so has native frames only: it does not describe nmethod::_orig_pc_offset";
    assert!(run.stderr().contains(said));
    let in_native = run.stacks.with("Java_Chains_relay");
    let cut = in_native.filter(|it| it[1].starts_with("[incomplete") && it[2] == "[anon]_[j]");
    assert_eq!(in_native.share(&cut), 1.0, "{in_native}");
}
