//! .NET's frames, against what `StackTrace` gives.

use std::fs;

use crate::harness::{Interpreter, Run, Stacks, installed, script};

fn dotnet(release: u32) -> Interpreter {
    compiled(release, "Chains.cs")
}

fn compiled(release: u32, source: &str) -> Interpreter {
    let dotnet = Interpreter::at(&installed(&format!("dotnet{release}/lib/dotnet/dotnet")));
    let [compile, source] = ["compile.sh", source].map(|it| script("dotnet", it));
    dotnet.workdir.run(&format!("bash {compile} {source} ."));
    dotnet
}

#[track_caller]
fn assert_chains(words: &[&str]) -> Stacks {
    let run = Run::of(&[&["record", "-F", "1999", "--", "env"], words, &["1"]].concat());
    let stacks = run.assert_told(&["Shop."], &["Chains.Work"], &["Chains.Tell"], 0.99);
    stacks.assert_order(
        "Shop.Chains.Compare",
        &["Shop.Chains.ThroughC", "qsort", "Shop.Chains.Compare"],
    );
    stacks.assert_order(
        "Shop.Chains.Item.CompareTo",
        &[
            "Shop.Chains.Cart`1.Sort",
            "System.Collections.Generic.GenericArraySortHelper`1.",
            "Shop.Chains.Item",
        ],
    );
    assert!(
        stacks
            .in_order(&["Shop.Chains.Work", "Made", "Shop.Chains.Spin"])
            .total()
            > 20,
        "{stacks}"
    );
    stacks.assert_order(
        "Shop.Chains.Work",
        &[
            "__libc_start_main",
            "coreclr_execute_assembly",
            "Shop.Chains.Main",
        ],
    );
    stacks
}

fn chains_are_exact_in_each_tier_of(release: u32) {
    let dotnet = dotnet(release);
    for setting in ["TieredCompilation=1", "TieredCompilation=0", "ReadyToRun=0"] {
        let setting = format!("DOTNET_{setting}");
        assert_chains(&[&setting, &dotnet.path, &dotnet.workdir.path("app.dll")]);
    }
}

#[test]
fn chains_are_exact_in_each_tier() {
    [8, 10]
        .into_iter()
        .for_each(chains_are_exact_in_each_tier_of);
}

#[test]
fn so_are_those_of_other_versions() {
    chains_are_exact_in_each_tier_of(9);
}

/// As `dotnet publish --self-contained` leaves it: the runtime beside the program and its launcher.
#[test]
fn chains_are_exact_in_a_self_contained_program() {
    let (dotnet, root) = (dotnet(10), installed("dotnet10/lib/dotnet"));
    dotnet.workdir.run(&format!(
        "cp {root}/shared/Microsoft.NETCore.App/*/*.so {root}/host/fxr/*/*.so .
         ln -s {root}/shared/Microsoft.NETCore.App/*/*.dll .
         cp {root}/packs/Microsoft.NETCore.App.Host.*/*/runtimes/*/native/apphost app
         sed -i '/framework/d' app.runtimeconfig.json"
    ));
    let launcher = dotnet.workdir.path("app");
    let mut bytes = fs::read(&launcher).unwrap();
    // The launcher has the SHA-256 of "foobar" where the program's name goes.
    let mark = b"c3ab8ff13720e8ad9047dd39466b3c8974e592c2fa383d4a3960714caef0c4f2";
    let at = bytes.windows(mark.len()).position(|it| it == mark).unwrap();
    bytes[at..at + 8].copy_from_slice(b"app.dll\0");
    fs::write(&launcher, bytes).unwrap();
    assert_chains(&[&launcher]);
}

fn record_collections(release: u32, mode: &str, engine: &str) -> Stacks {
    let dotnet = compiled(release, "Collected.cs");
    let arguments = [&dotnet.workdir.path("app.dll"), mode];
    let command = format!("record -F 4999 --engine {engine}");
    dotnet.record(&command, &arguments).stacks
}

#[test]
fn a_return_that_the_collector_has_diverted_ends_the_walk() {
    for release in [8, 10] {
        let stacks = record_collections(release, "busy", "bpf");
        assert!(stacks.under("Collected.Tree").total() > 100, "{stacks}");
        let strayed = stacks.with("[incomplete: address outside any code]");
        assert_eq!(strayed.total(), 0, "{strayed}");
    }
}

#[test]
fn a_dynamic_method_that_takes_a_collected_ones_place_has_its_own_name() {
    for (release, engine) in [(8, "bpf"), (10, "bpf"), (10, "perf")] {
        let stacks = record_collections(release, "dynamic", engine);
        for (name, other) in [("Red", "Tan"), ("Tan", "Red")] {
            let under = stacks.in_order(&[&format!("Collected.Under{name}"), "Collected.Spin"]);
            let [own, others] = [name, other].map(|it| {
                let end = format!("Serializer.Write{it}_[j]");
                under.filter(|frames| frames.iter().any(|it| it.ends_with(&end)))
            });
            // A late walk cannot tell which of them it was.
            let seen = if engine == "bpf" { &own } else { &under };
            assert!(seen.total() > 100 && others.total() == 0, "{under}");
        }
    }
}

#[test]
fn a_blocked_thread_shows_its_methods() {
    let dotnet = dotnet(8);
    dotnet.assert_blocked_under(
        &[&dotnet.workdir.path("app.dll"), "block"],
        &[
            "Shop.Chains.Main",
            "Made",
            "Shop.Chains.Block",
            "System.IO.",
            "SystemNative_Read",
            "vfs_read",
        ],
    );
}

#[test]
fn the_compiler_is_whole_and_named() {
    let [compile, source] = ["compile.sh", "Chains.cs"].map(|it| script("dotnet", it));
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().to_str().unwrap();
    let run = Run::of(&[
        "record",
        "--runtime",
        "dotnet",
        "--",
        "bash",
        &compile,
        &source,
        folder,
    ]);
    run.stacks.assert_real_program("Microsoft.CodeAnalysis.");
}
