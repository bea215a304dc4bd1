//! V8's frames, against the stack traces that V8 itself gives.

use std::process::Command;

use crate::harness::{
    Run, Running, Stacks, Told, Workdir, assert_forgeries_cut, installed, program, script,
};

const FILES: &[&str] = &["chains.js", "red.js", "tan.js"];
/// Debian's, which is stripped. Its library lies beside it.
const DEBIAN: u32 = 18;

/// Declares each function as two tests: of the `node` on the path, and of Debian's and conda-forge's.
/// `scripts/check` knows the latter by the name of their module.
macro_rules! in_every_version {
    ($($test:ident),*) => {
        mod on_the_path {
            $(#[test]
            fn $test() {
                super::$test(&super::Node::new(None));
            })*
        }
        mod other_versions {
            $(#[test]
            fn $test() {
                for release in [super::DEBIAN, 22, 24, 26] {
                    super::$test(&super::Node::new(Some(release)));
                }
            })*
        }
    };
}

in_every_version!(
    chains_are_exact_in_each_tier,
    chains_are_exact_while_code_comes_and_goes,
    a_write_barrier_belongs_to_the_function_that_writes,
    webassembly_is_walked_through,
    names_are_those_of_v8s_own_traces,
    waits_show_which_line_woke_which_also_in_a_container
);

struct Node {
    path: String,
    major: u32,
    /// Where its library is, if it would not find that.
    libraries: String,
    preloaded: String,
    workdir: Workdir,
}

impl Node {
    fn new(release: Option<u32>) -> Self {
        let path = release.map_or("node".into(), |it| installed(&format!("node{it}/bin/node")));
        let libraries = release
            .filter(|&it| it == DEBIAN)
            .map(|it| installed(&format!("node{it}/lib")));
        let own = || {
            Command::new("node")
                .args(["-p", "parseInt(process.versions.node) + ''"])
                .output()
        };
        let major = release.unwrap_or_else(|| {
            String::from_utf8(own().unwrap().stdout)
                .unwrap()
                .trim()
                .parse()
                .unwrap()
        });
        Self {
            path,
            major,
            libraries: libraries.unwrap_or_default(),
            preloaded: String::new(),
            workdir: Workdir::with(&[]),
        }
    }

    fn record(&self, options: &str, flags: &str, rest: &[&str]) -> Run {
        eprintln!("{} {flags} {rest:?}", self.path);
        Run::with(&Vec::from_iter(options.split(' ')), |command| {
            command
                .args(["--", &self.path])
                .args(flags.split_whitespace())
                .args(rest);
            command.env("ROOTWARD_CACHE_DIR", self.workdir.path("cache"));
            command.env("LD_LIBRARY_PATH", &self.libraries);
            command.env("LD_PRELOAD", &self.preloaded);
        })
    }

    /// Demands that this share of the chains of a run of chains.js are exact, and gives its stacks.
    #[track_caller]
    fn assert_chains(&self, flags: &str, arguments: &str, least: f64) -> Stacks {
        let (chains, add_on) = (script("node", "chains.js"), program("relay.node"));
        let rest = [
            &[&*chains],
            &Vec::from_iter(arguments.split(' '))[..],
            &[&add_on],
        ]
        .concat();
        let run = self.record("record -F 1999", flags, &rest);
        let is_other = |it: &String| {
            ["tell (", "replace (", "make ("]
                .iter()
                .any(|name| it.starts_with(name))
        };
        let stacks = run.stacks.filter(|frames| {
            let is_at_work =
                |it: &String| it.starts_with("work (") || it.starts_with("[incomplete");
            frames.iter().any(is_at_work) && !frames.iter().any(is_other)
        });
        let is_outside = |it: &[String]| {
            it.iter().any(|it| it.starts_with("(anonymous) (chains.js"))
                && !it.iter().any(|it| it.starts_with("work ("))
        };
        let stacks = stacks.filter(|it| !is_outside(it));
        Told::parse(&run.stdout(), FILES).assert_exact(&stacks, least);
        stacks
    }
}

fn chains_are_exact_in_each_tier(node: &Node) {
    let later: &[&str] = match node.major {
        18 => &["--no-opt --always-sparkplug", ""],
        ..24 => &["--max-opt=1 --always-sparkplug", ""],
        _ => &[
            "--max-opt=1 --always-sparkplug",
            "--max-opt=2",
            "--no-maglev",
        ],
    };
    for flags in ["--jitless"].iter().chain(later) {
        let stacks = node.assert_chains(flags, "1.2", 0.99);
        let called_back = stacks.under("calledBack");
        let native = called_back.with("call_back").with("napi_call_function");
        assert_eq!(called_back.share(&native), 1.0, "{called_back}");
        assert!(stacks.under("spin").total() > 50);
        let is_plumbing = |it: &String| it.starts_with("Builtins_") && it.ends_with("Trampoline");
        assert_eq!(
            stacks
                .under("work")
                .filter(|it| it.iter().any(is_plumbing))
                .total(),
            0
        );
        let matching = stacks.under("match").with("[regular expression]_[j]");
        assert_eq!(matching.total() > 0, *flags != "--jitless");
    }
}

fn chains_are_exact_while_code_comes_and_goes(node: &Node) {
    let stacks = node.assert_chains("--expose-gc", "1.2 deoptimize replace collect", 0.99);
    assert!(stacks.under("red").total() > 0 && stacks.under("tan").total() > 0);
    // Here each collection moves code, often before it can be read. Frames go missing, but none is wrong.
    // It takes many collections for their share to settle.
    node.assert_chains(
        "--expose-gc --stress-compaction",
        "2.4 replace collect",
        0.4,
    );
}

fn a_write_barrier_belongs_to_the_function_that_writes(node: &Node) {
    let run = node.record("record", "", &[&script("node", "barriers.js")]);
    let filling = run.stacks.under("fill");
    let storing = filling.in_order(&["fill (barriers.js:14)", "store (barriers.js:3)"]);
    assert!(filling.share(&storing) > 0.5, "{filling}");
    assert!(filling.share(&filling.under("sum")) < 0.05, "{filling}");
}

fn names_are_those_of_v8s_own_traces(node: &Node) {
    node.workdir
        .run(&format!("cp {} 'café 1.mjs'", script("node", "names.mjs")));
    let stacks = node
        .record("record", "", &[&node.workdir.path("café 1.mjs")])
        .stacks;
    for frame in [
        "<instance_members_initializer> (café 1.mjs:11)",
        "<static_initializer> (café 1.mjs:12)",
        "first (first.js:1)",
        "second (second.js:1)",
        "resumed (café 1.mjs:26)",
    ] {
        assert!(
            stacks.with(&format!("{frame}_[j]")).total() > 20,
            "no {frame}:\n{stacks}"
        );
    }
    assert_eq!(stacks.with("(anonymous)_[j]").total(), 0);
}

fn webassembly_is_walked_through(node: &Node) {
    let run = node.record(
        "record",
        "--perf-basic-prof",
        &[&script("node", "assembled.js")],
    );
    let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", run.stdout().trim()));
    run.stacks.assert_whole(0.99);
    let called = run.stacks.under("imported");
    let in_order = called.filter(|frames| {
        let place = |text: &str| frames.iter().position(|it| it.contains(text));
        place("outer (assembled.js:").is_some_and(|it| Some(it) < place("countDown"))
    });
    assert!(called.share(&in_order) > 0.6, "{called}");
    assert!(called.share(&called.under("outer")) > 0.99, "{called}");
}

fn waits_show_which_line_woke_which_also_in_a_container(node: &Node) {
    let mut command = Command::new("unshare");
    command.args([
        "--pid",
        "--mount",
        "--kill-child",
        &node.path,
        &script("node", "waiting.js"),
    ]);
    let target = Running::ready(command.env("LD_LIBRARY_PATH", &node.libraries));
    let stacks = Run::of(&["record", "--wakers", "-p", &target.pid(), "-d", "600ms"]).by_count();
    stacks.assert_whole(0.97);
    let (sleepers, wakers) = stacks
        .with("take (waiting.js:7)_[j]")
        .with("give (waiting.js:12)_[j]")
        .sides();
    assert!(
        sleepers.with("(anonymous) (waiting.js:23)_[j]").total() >= 20,
        "{stacks}"
    );
    assert!(
        wakers.with("(anonymous) (waiting.js:29)_[j]").total() >= 20,
        "{stacks}"
    );
    assert_eq!(
        stacks.with("idle (waiting.js:16)_[j]").total(),
        1,
        "{stacks}"
    );
}

#[test]
fn each_worker_has_its_own_functions() {
    let stacks = Node::new(None).assert_chains("", "1 replace workers", 0.99);
    let in_worker = stacks.under("spin").filter(|it| it[1] != "_start");
    assert!(in_worker.total() > 100, "{stacks}");
}

#[test]
fn objects_below_4_gib_are_objects() {
    let mut node = Node::new(None);
    node.preloaded = program("low_pages.so");
    node.assert_chains("", "0.6", 0.99);
    let code = "console.log(require('fs').readFileSync('/proc/self/maps', 'utf8'))";
    let maps = node.record("record", "-e", &[code]).stdout();
    let is_low = |line: &&str| line.find('-') == Some(8) && line.trim_end().ends_with(" 0");
    assert!(maps.lines().filter(is_low).count() > 10, "{maps}");
}

#[test]
fn a_probe_has_javascripts_frames_up_to_the_exit() {
    let (chains, add_on) = (script("node", "chains.js"), program("relay.node"));
    let probe = format!("trace uprobe:{add_on}:call_back");
    let run = Node::new(None).record(&probe, "", &[&chains, "0.2", &add_on]);
    Told::parse(&run.stdout(), FILES).assert_exact(&run.stacks, 0.99);
}

#[test]
fn forged_frames_are_cut_or_unnamed() {
    let code = format!(
        "(function caller() {{ require('{}').forge() }})()",
        program("relay.node")
    );
    let stacks = Node::new(None).record("record", "-e", &[&code]).stacks;
    assert_forgeries_cut(
        &stacks,
        &["circle", "wild_caller", "wild_return", "no_method"],
    );
    let wild = stacks.with("under_wild_method");
    assert!(
        wild.total() >= 20 && wild.under("caller").total() == 0,
        "{wild}"
    );
}

#[test]
fn a_build_that_is_not_understood_keeps_its_native_frames_and_says_why() {
    let mut node = Node::new(None);
    let holder = "$(ldd $(command -v node) | grep -o '/[^ ]*libnode[^ ]*' || command -v node)";
    node.workdir.run(&format!(
        "cp $(command -v node) .; file={holder}; \
         sed 's/JSFunction__shared__/JSFunction__common__/g' $file > $(basename $file)"
    ));
    (node.path, node.libraries) = (node.workdir.path("node"), node.workdir.path(""));
    let run = node.record(
        "record -F 1999",
        "",
        &[&script("node", "chains.js"), "1.5", &program("relay.node")],
    );
    assert!(
        run.stderr()
            .contains("has native frames only: it has no v8dbg_class_JSFunction__shared__")
    );
    let in_native = run.stacks.with("call_back");
    assert_eq!(in_native.share(&in_native.incomplete()), 1.0, "{in_native}");
}

#[test]
fn tsc_is_whole_and_named() {
    let viewer = concat!(env!("CARGO_MANIFEST_DIR"), "/../profile/viewer");
    let stacks = Node::new(None)
        .record("record", "", &["/usr/bin/tsc", "-p", viewer])
        .stacks;
    stacks.assert_whole(0.99);
    let unnamed = stacks.filter(|it| {
        it.iter()
            .any(|it| it.starts_with("[unknown") || it.starts_with("[anon]"))
    });
    assert!(
        stacks.share(&unnamed) < 0.005 && stacks.under("checkSourceFile").total() > 50,
        "{unnamed}"
    );
}
