//! Ruby's frames, against what `caller_locations` gives.

use crate::harness::{Interpreter, Stacks, function, script, with_interpreters};

with_interpreters!("/usr/bin/ruby", ["ruby3.4/bin/ruby", "ruby4.0/bin/ruby"];
    chains_are_exact_through_blocks_fibers_and_replaced_methods,
    chains_are_exact_under_compaction_and_after_a_fork,
    chains_are_exact_under_yjit,
    a_frame_that_is_being_pushed_never_has_the_last_ones_name,
    a_fibers_frames_never_stand_on_anothers_stack,
    templates_whose_paths_differ_only_in_the_middle_are_told_apart,
    a_built_ins_native_frames_are_not_under_one_that_it_calls,
    a_blocked_thread_shows_its_methods,
    rdoc_is_whole_and_named
);

#[track_caller]
fn assert_chains(ruby: &Interpreter, flag: &str, arguments: &[&str]) -> Stacks {
    let chains = script("ruby", "chains.rb");
    let run = ruby.record(
        "record -F 1999",
        &[&["--disable-gems", flag, &chains, "1"], arguments].concat(),
    );
    run.assert_told(
        &["chains.rb", "red.rb", "tan.rb"],
        &["work", "in_fiber"],
        &["tell"],
        0.99,
    )
}

fn chains_are_exact_through_blocks_fibers_and_replaced_methods(ruby: &Interpreter) {
    let stacks = assert_chains(ruby, "--disable-jit", &[]);
    // Classes are named from Ruby 3.4 on, as in its own traces.
    let has_classes = stacks.under("Object#work").total() > 0;
    let [sort, block, spin] = match has_classes {
        true => ["Array#sort", "block in Shop::Items#sorted", "Object#spin"],
        false => ["sort_[j]", "block in sorted", "spin"],
    };
    stacks.assert_order(block, &[sort, "rb_ary_sort_bang", block]);
    assert!(
        stacks.share(&stacks.filter(|it| it[it.len() - 1].starts_with(spin))) > 0.3,
        "{stacks}"
    );
}

fn chains_are_exact_under_compaction_and_after_a_fork(ruby: &Interpreter) {
    assert_chains(ruby, "--disable-jit", &["compact", "fork"]);
}

fn chains_are_exact_under_yjit(ruby: &Interpreter) {
    assert_chains(ruby, "--yjit", &["fork"]);

    // A leaf never has the line of its last call.
    let code = "def work; sleep 0\nn = 0; n += 1 while n < 3000000; end; 100.times { work }";
    let words = ["--yjit", "--yjit-call-threshold=1", "-e", code];
    let stacks = ruby.record("record", &words).stacks;
    let at_work = stacks.filter(|it| it.iter().any(|it| it.contains("work (-e")));
    let stale = at_work.filter(|it| it.iter().any(|it| it.contains("work (-e:1)")));
    assert!(
        at_work.total() > 100 && at_work.share(&stale) < 0.05,
        "{at_work}"
    );
}

fn a_frame_that_is_being_pushed_never_has_the_last_ones_name(ruby: &Interpreter) {
    for flag in ["--disable-jit", "--yjit"] {
        let calls = script("ruby", "calls.rb");
        let run = ruby.record("record -F 4999", &["--disable-gems", flag, &calls]);
        let stacks = run.stacks.in_order(&["<main> (calls.rb"]);
        let is_wrong = |frames: &[String]| {
            let mut ruby = frames.iter().filter(|it| it.ends_with("_[j]"));
            let line = ruby.find_map(|it| it.split_once("work (calls.rb:"));
            line.zip(ruby.next()).is_some_and(|((_, line), callee)| {
                let called = match line.trim_end_matches(")_[j]") {
                    "11" => "red",
                    "12" => "tan",
                    _ => "hash",
                };
                !function(callee).ends_with(called)
            })
        };
        let wrong = stacks.filter(is_wrong);
        assert!(stacks.total() > 1000 && wrong.total() == 0, "{wrong}");
        for callee in ["red (calls.rb", "tan (calls.rb"] {
            let called = stacks.filter(|it| it.iter().any(|it| it.contains(callee)));
            assert!(called.total() > 20, "{stacks}");
        }
        run.stacks.assert_whole(0.99);
    }
}

fn a_fibers_frames_never_stand_on_anothers_stack(ruby: &Interpreter) {
    let fibers = script("ruby", "fibers.rb");
    let stacks = ruby
        .record("record -F 4999", &["--disable-gems", &fibers])
        .stacks;
    let on_main = |name: &str| {
        let all = stacks.filter(|frames| frames.iter().any(|it| function(it).ends_with(name)));
        assert!(all.total() > 100, "{stacks}");
        all.share(&all.in_order(&["ruby_run_node"]))
    };
    assert_eq!(
        [on_main("drive"), on_main("give_way")],
        [1.0, 0.0],
        "{stacks}"
    );
}

fn templates_whose_paths_differ_only_in_the_middle_are_told_apart(ruby: &Interpreter) {
    let code = r#"
        def render(page) = eval("n = 0; n += 1 while n < 30000", nil, "app/views/#{page}_index.html.erb")
        def red = render("red")
        def tan = render("tan")
        last = Time.now + 0.8
        (10.times { rand < 0.5 ? red : tan }; GC.start(full_mark: false)) while Time.now < last"#;
    let stacks = ruby
        .record("record", &["--disable-gems", "-e", code])
        .stacks;
    for (name, other) in [("red", "tan"), ("tan", "red")] {
        let under = stacks.filter(|frames| frames.iter().any(|it| function(it).ends_with(name)));
        let [own, others] = [name, other].map(|page| {
            under.filter(|frames| {
                frames
                    .iter()
                    .any(|it| it.contains(&format!("({page}_index")))
            })
        });
        assert!(own.total() > 50 && others.total() == 0, "{under}");
    }
}

fn a_built_ins_native_frames_are_not_under_one_that_it_calls(ruby: &Interpreter) {
    let code = "all = [*1..1000]; last = Time.now + 1.5; all.sort_by(&:to_s) while Time.now < last";
    let stacks = ruby
        .record("record", &["--disable-gems", "-e", code])
        .stacks;
    let is_callee = |it: &&String| function(it).ends_with("to_s");
    let below = stacks.0.iter().map(|(frames, weight)| {
        let frames = frames.iter().skip_while(|it| !is_callee(it));
        (frames.cloned().collect(), *weight)
    });
    let below = Stacks(below.collect()).filter(|it| !it.is_empty());
    assert!(below.with("rb_fix2str").total() > 10, "{stacks}");
    assert_eq!(below.with("rb_ary_each").total(), 0, "{below}");
}

fn a_blocked_thread_shows_its_methods(ruby: &Interpreter) {
    let code = "$stdout.sync = true; Thread.new { puts; $stdin.gets }.join";
    ruby.assert_blocked_under(
        &["-e", code],
        &["start_thread", "block in <main> (-e:1)", "vfs_read"],
    );
}

fn rdoc_is_whole_and_named(ruby: &Interpreter) {
    let code =
        r#"RDoc::RDoc.new.document(["-qo", ARGV[0], RbConfig::CONFIG["rubylibdir"] + "/uri"])"#;
    let run = ruby.record(
        "record",
        &["-rrdoc/rdoc", "-e", code, &ruby.workdir.path("doc")],
    );
    run.stacks.assert_real_program("<main> (-e:1)");
}
