//! The tables, on stacks whose figures can be summed by eye.

use crate::Desk;

fn report(arguments: &str) -> String {
    let desk = Desk::new();
    desk.write(
        "base.folded",
        "app;main;parse;read 100\napp;main;pack;hash 60\nworker;run;hash 40\n",
    );
    desk.print(&format!("rootward report {arguments}"))
}

#[test]
fn functions_are_ranked_by_their_own_weight_or_their_total() {
    let expected = "\
samples: 100

    Self               Total             Function
  70.00%         70   70.00%         70  hash
  20.00%         20   30.00%         30  parse
  10.00%         10   10.00%         10  read
";
    assert_eq!(report("a.folded"), expected);
    assert!(report("--sort total -n 2 a.folded").ends_with("80.00%         80  main\n"));
}

#[test]
fn a_tree_indents_only_where_it_forks() {
    let expected = "\
samples: 100

   Total                Self  Call tree
  80.00%         80           app
  80.00%         80             main
  50.00%         50             ├ pack
  50.00%         50   50.00%    │ hash
  30.00%         30             └ parse
  20.00%         20   20.00%      ├ parse
  10.00%         10   10.00%      └ read
  20.00%         20           worker
  20.00%         20             run
  20.00%         20   20.00%    hash
";
    assert_eq!(report("a.folded --tree"), expected);
    assert!(!report("a.folded --tree --min-share 15%").contains("read"));
    assert!(report("a.folded --callers").contains("70  hash\n  50.00%         50    ├ pack\n"));
}

#[test]
fn filters_combine_and_shares_stay_those_of_the_whole() {
    for (filters, expected) in [
        (
            "--focus '^pa' --ignore read --ignore hash",
            "app;main;parse;parse 20\n",
        ),
        ("--thread 'work.*'", "worker;run;hash 20\n"),
        ("--focus run --ignore '[short run]'", "worker;run;hash 20\n"),
    ] {
        assert_eq!(report(&format!("a.folded {filters} -o -")), expected);
    }
    let table = report("a.folded --focus run");
    assert!(
        table.contains("the filter keeps 20 (20.00%)") && table.contains("20.00%         20  hash"),
        "{table}"
    );

    let desk = Desk::new();
    desk.assert_refuses(
        "a.folded --thread work",
        &["no stack is left by --thread work"],
    );
    desk.assert_refuses("a.folded --focus 'f(int'", &[r"write 'f\(int'"]);
    desk.assert_refuses("a.folded --sample-type cpu", &["choose from samples"]);
    desk.assert_refuses("a.folded --branches", &["no branch records"]);
}

#[test]
fn a_comparison_is_normalised_unless_told_otherwise() {
    let table = "
    Self    Base     Now    Total  Function
 -40.00%  50.00%  10.00%  -40.00%  read
 +20.00%  50.00%  70.00%  +20.00%  hash
 +20.00%      0%  20.00%  -20.00%  parse
";
    // A hundred samples cannot tell 50% from 70%. A stored comparison has no marks.
    let marked = table
        .replace(" +20.00%  50.00%  70.00%  +", "~+20.00%  50.00%  70.00% ~+")
        .replace(" -20", "~-20");
    let printed = report("a.folded --diff base.folded");
    assert!(
        printed.contains("100 now, and 200 in the base (-50.00%)") && printed.ends_with(&marked),
        "{printed}"
    );
    for stored in ["d.pb.gz", "d.folded"] {
        let again = report(&format!(
            "a.folded --diff base.folded -o {stored}; rootward report {stored}"
        ));
        assert!(again.ends_with(table), "{again}");
    }
    assert!(report("a.folded --diff base.folded -o -").contains("app;main;parse;read 50 10\n"));
    assert!(report("a.folded --diff base.folded --absolute -o -").contains("read 100 10\n"));
}

#[test]
fn waits_show_both_sides_from_their_leaves() {
    let desk = Desk::new();
    desk.write(
        "w.folded",
        "c;main;read;schedule_[k];--;wake_[k];write;flush;p 30\nc;main;nap 10\n",
    );
    let printed = desk.print("rootward report w.folded --waits");
    let expected = "\
75.00%         30  c
          in read < main
          woken by p
          in write < flush
  25.00%         10  c
          in nap < main
";
    assert!(printed.ends_with(expected), "{printed}");
}

#[test]
fn an_absolute_comparison_is_between_mean_runs() {
    let desk = Desk::new();
    desk.write("old.folded", "app;work 100\n");
    desk.write("new.folded", "app;work 150\n");
    desk.print(
        "mkdir two three; rootward report old.folded -o two/1.pb.gz -o two/2.pb.gz
         rootward report new.folded -o three/1.pb.gz -o three/2.pb.gz -o three/3.pb.gz",
    );
    for (sides, base, now) in [
        ("new.folded --diff two", 100, 150),
        ("three --diff old.folded", 300, 450),
        ("three --diff two", 300, 450),
    ] {
        let table = desk.print(&format!("rootward report {sides} --absolute"));
        let totals = format!("{now} now, and {base} in the base (+50.00%)");
        assert!(
            table.contains(&totals) && table.ends_with("+50.00%  work\n"),
            "{table}"
        );
        let written = desk.folded(&format!("{sides} --absolute"));
        assert_eq!(written, format!("app;work {base} {now}\n"));
    }
}
