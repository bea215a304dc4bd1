//! Perl's frames, against what `caller` gives.

use rootward::Recorder;

use crate::harness::{Interpreter, Workdir, script, with_interpreters};
use crate::skid::{share_true_at_either_end, step_through};

with_interpreters!("/usr/bin/perl", ["perl5.44/bin/perl"];
    chains_are_exact_through_sort_eval_xs_and_replaced_subs,
    a_call_that_is_half_made_has_no_frame,
    a_sort_that_begins_has_not_the_line_of_the_last,
    a_sub_that_is_gone_to_has_not_the_line_of_the_goto,
    a_sub_that_calls_itself_has_its_line,
    a_file_that_is_being_compiled_has_its_own_name,
    a_destructors_eval_stands_below_what_frees_the_object,
    a_blocked_process_shows_its_subs,
    a_thread_has_its_subs_in_order_around_a_regular_expression,
    pod2man_is_whole_and_named
);

fn chains_are_exact_through_sort_eval_xs_and_replaced_subs(perl: &Interpreter) {
    let run = perl.record("record -F 1999", &[&script("perl", "chains.pl"), "1"]);
    let stacks = run.assert_told(
        &["chains.pl", "red.pl", "tan.pl"],
        &["main::work"],
        &["main::report"],
        0.99,
    );
    let called_back = stacks.under("main::spin");
    let from_xs = called_back.under("main::finding");
    let is_xs = |it: &String| it.starts_with("Util.so+") || it == "XS_List__Util_first";
    let in_order = from_xs.filter(|frames| {
        frames.windows(3).any(|it| {
            it[0].starts_with("main::finding")
                && is_xs(&it[1])
                && it[2].starts_with("main::__ANON__")
        })
    });
    assert!(from_xs.share(&in_order) > 0.99, "{from_xs}");
    called_back.assert_order(
        "(sort)",
        &[
            "(eval)",
            "Shop::Items::sorting",
            "Perl_sortsv_flags",
            "(sort)",
        ],
    );
    assert!(stacks.under("main::red").total() > 0 && stacks.under("main::tan").total() > 0);
}

/// The three take turns at one place on the stack of contexts, so each finds the last one's fields.
fn a_call_that_is_half_made_has_no_frame(perl: &Interpreter) {
    let code = "use feature 'try'; no warnings; sub called { 1 } sub work {\n\
        called();\n\
        eval { $_ };\n\
        try { $_ } catch ($error) {}\n\
        } work() for 1 .. 4e6";
    let stacks = perl.record("record -F 9999", &["-e", code]).stacks;
    let stacks = stacks.under("main::work");
    for (callee, caller) in [
        ("main::called", "main::work (-e:2)_[j]"),
        ("(eval)", "main::work (-e:3)_[j]"),
    ] {
        let all = stacks.under(callee);
        assert!(all.total() > 50, "{stacks}");
        assert_eq!(all.with(caller).total(), all.total(), "{all}");
    }
    // Nor does a sub that has yet to reach its first statement have its caller's line.
    assert_eq!(stacks.with("main::called (-e:2)_[j]").total(), 0);
}

/// `code` has `red` on line 2 and `tan` on line 3, and ends in the calls that are repeated.
#[track_caller]
fn assert_own_lines(perl: &Interpreter, code: &str) {
    let code = format!("{code} until (++$round & 1023) == 0 && (times)[0] > 1");
    let stacks = perl.record("record -F 9999", &["-e", &code]).stacks;
    for (name, lines) in [("red", [2, 3]), ("tan", [3, 2])] {
        let [own, others] = lines.map(|it| stacks.with(&format!("main::{name} (-e:{it})_[j]")));
        assert!(own.total() > 100 && others.total() == 0, "{others}\n{own}");
    }
}

fn a_sort_that_begins_has_not_the_line_of_the_last(perl: &Interpreter) {
    let code = "@pair = (1, 2);
        sub red { @sorted = sort { $a - $b } @pair }
        sub tan { @sorted = sort { $a - $b } @pair }
        red(), tan()";
    assert_own_lines(perl, code);
}

fn a_sub_that_is_gone_to_has_not_the_line_of_the_goto(perl: &Interpreter) {
    let code = "
        sub red { goto &tan }
        sub tan { $sum += $_ for 1, 2 }
        red()";
    assert_own_lines(perl, code);
}

fn a_sub_that_calls_itself_has_its_line(perl: &Interpreter) {
    let code = "sub sum { $_[0] < 2 ? 1 : sum($_[0] - 1) + sum($_[0] - 2) } sum(30)";
    let stacks = perl
        .record("record", &["-e", code])
        .stacks
        .under("main::sum");
    assert!(stacks.total() > 100, "{stacks}");
    assert!(
        stacks.share(&stacks.with("main::sum (-e)_[j]")) < 0.1,
        "{stacks}"
    );
}

fn a_file_that_is_being_compiled_has_its_own_name(perl: &Interpreter) {
    let files = Workdir::with(&[]);
    files.run("for page in red tan; do yes '$x = $x + 1 if $x;' | head -200 > $page.pl; done");
    let code = "sub red { do qq($ARGV[0]/red.pl) } sub tan { do qq($ARGV[0]/tan.pl) }
                rand() < 0.5 ? red() : tan() until (times)[0] > 0.5";
    let stacks = perl.record("record", &["-e", code, &files.path("")]).stacks;
    for (name, other) in [("red", "tan"), ("tan", "red")] {
        let under = stacks.under(&format!("main::{name}"));
        let [own, others] = [name, other].map(|it| under.in_order(&[&format!("(eval) ({it}.pl")]));
        assert!(own.total() > 50 && others.total() == 0, "{under}");
    }
}

fn a_destructors_eval_stands_below_what_frees_the_object(perl: &Interpreter) {
    let code = "sub DESTROY { for (my $n = 0; $n < 100; $n++) {} } sub drop { my $x = bless []; 1 }
                drop() until (times)[0] > 0.5";
    let stacks = perl.record("record", &["-e", code]).stacks;
    stacks.assert_order(
        "main::DESTROY",
        &["main::drop", "Perl_sv_clear", "(eval)", "main::DESTROY"],
    );
}

fn a_blocked_process_shows_its_subs(perl: &Interpreter) {
    let code = r#"sub inner { $| = 1; print "\n"; <STDIN> } sub outer { inner() } outer()"#;
    perl.assert_blocked_under(
        &["-e", code],
        &[
            "perl_run",
            "(main) (-e:1)",
            "main::outer",
            "main::inner",
            "vfs_read",
        ],
    );
}

fn pod2man_is_whole_and_named(perl: &Interpreter) {
    let code = r#"Pod::Man->new->parse_from_file($INC{"Pod/Man.pm"}, "/dev/null") for 1 .. 30"#;
    perl.record("record", &["-MPod::Man", "-e", code])
        .stacks
        .assert_real_program("Pod::Simple::parse_file");
}

fn a_thread_has_its_subs_in_order_around_a_regular_expression(perl: &Interpreter) {
    let code = "sub inner { my $sum; $sum += $_ for 1 .. 1e4 } \
        sub work { for (1 .. 1000) { 'a' =~ /a(?{ inner() })/; my $sum; $sum += $_ for 1 .. 1e4; my @sorted = sort { order() } 1, 2 } } sub order { $_ for 1 .. 1e4; 0 } \
        threads->create(\\&work)->join";
    let stacks = perl.record("record", &["-Mthreads", "-e", code]).stacks;
    stacks.assert_order(
        "main::inner",
        &["main::work", "Perl_regexec_flags", "main::inner"],
    );
    stacks.assert_order(
        "main::order",
        &["main::work", "Perl_sortsv_flags", "(sort)", "main::order"],
    );
    let in_thread = stacks.with("start_thread");
    assert!(
        in_thread.share(&in_thread.under("main::work")) > 0.97,
        "{in_thread}"
    );
}

#[test]
fn a_precise_leaf_in_perl_finds_its_stack_or_keeps_the_interrupts() {
    let code =
        "sub step { sprintf '%s-%d', 'word' x 3, shift } kill 'USR1', $$; step($_) for 1 .. 1e4";
    let observers = step_through(
        &Recorder::new().native(true),
        "20000",
        &["perl", "-e", code],
    );
    let share = share_true_at_either_end(&observers, 5);
    assert!(share > 0.98, "{share}");
}
