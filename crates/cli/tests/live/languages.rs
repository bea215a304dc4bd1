//! All runtimes at once.

use std::io::Write;
use std::path::Path;

use crate::harness::{Background, Cgroup, RECORDING, Run, Workdir, program, script};

/// Each runtime, a command that works for a moment, and the start of a frame that it then has.
/// `$P` is the runtime's folder of test programs, and `$B` that of the built ones.
const WORKS: [(&str, &str, &str); 11] = [
    (
        "python",
        "/usr/bin/python3 $P/plain.py 1",
        "outer (plain.py:",
    ),
    ("haskell", "$B/hs-chain leaf 1", "Chain.four"),
    ("go", "$B/switches-go", "main.innermost"),
    (
        "java",
        "java -cp $B/java-chains Chains 1",
        "Chains.work (Chains.java:",
    ),
    (
        "node",
        "node -e '(function busy() { for (let n = 1e9; n--; ); })()'",
        "busy ([eval]:",
    ),
    ("perl", "perl $P/chains.pl 1", "main::spin (chains.pl:"),
    ("php", "php $P/chains.php 1", "work (chains.php:"),
    ("ruby", "ruby $P/chains.rb 1", "work (chains.rb:"),
    (
        "beam",
        "erl +S 1 -noshell -eval '[X || X <- lists:seq(1, 1000000)], halt().'",
        "erl_eval:",
    ),
    (
        "dotnet",
        "bash $P/compile.sh $P/Chains.cs .",
        "Microsoft.CodeAnalysis.",
    ),
    ("luajit", "luajit $P/chains.lua 1", "work (chains.lua:"),
];

/// Those whose folders have not been removed.
fn built_in() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../core/src/runtimes");
    WORKS
        .into_iter()
        .filter(move |it| folder.join(it.0).exists())
}

/// They take turns, and none is known at the start.
#[test]
fn a_cgroup_with_every_runtime_up_to_dotnet_gives_each_its_frames() {
    let (cgroup, workdir) = (Cgroup::new("languages"), Workdir::with(&[]));
    let mut lines = vec![format!(
        "echo; read cue; echo $$ >{}/cgroup.procs",
        cgroup.0.display()
    )];
    for (runtime, command, _) in built_in() {
        let built = command
            .split("$B/")
            .skip(1)
            .flat_map(|it| it.split(' ').next());
        let command = built.fold(command.to_owned(), |all, it| {
            all.replace(&format!("$B/{it}"), &program(it))
        });
        lines.push(format!("P={}; {command} >/dev/null", script(runtime, "")));
    }
    let mut target = workdir.start(&lines.join("\n"));
    let recording = Background::until(
        RECORDING,
        &["record", "--cgroup", cgroup.0.to_str().unwrap()],
    );
    writeln!(target.0.stdin.as_mut().unwrap()).unwrap();
    assert!(target.0.wait().unwrap().success());
    let stacks = recording.finish().stacks;
    for (runtime, _, frame) in built_in() {
        let its = stacks.in_order(&[frame]);
        assert!(
            its.total() >= 10,
            "{runtime} has {} stacks with {frame}",
            its.total()
        );
    }
}

#[test]
fn all_runtimes_load_at_once() {
    let all = Vec::from_iter(built_in().map(|it| it.0)).join(",");
    let run = Run::of(&["record", "--runtime", &all, "--", "true"]);
    assert_eq!(
        run.stderr().matches("found no such runtime").count(),
        built_in().count()
    );
}
