//! Files that do not quite go together, and the slips that users make with them.

use rootward_profile::{
    Builder, CodeKind, Format, Function, Label, Language, Line, Location, Module, Profile,
    ValueType,
};

use crate::Desk;

/// The thread `app` in `leaf`, which is native, under Python's `run` at this line.
fn recording(leaf: &str, line: u32) -> Profile {
    let mut builder = Builder::new(vec![ValueType::new("samples", "count")]);
    let frames = [
        (leaf, "/bin/app", CodeKind::Native, None),
        ("run", "/a.py", CodeKind::Jit, Some(Language::Python)),
    ];
    let stack = frames.map(|(name, path, kind, language)| {
        let function = builder.function(Function {
            name: name.into(),
            system_name: name.into(),
            file: path.into(),
            language,
        });
        let module = Some(builder.module(Module {
            path: path.into(),
            build_id: String::new(),
            kind,
        }));
        let lines = vec![Line { function, line }];
        builder.location(Location {
            module,
            offset: 0,
            lines,
        })
    });
    let labels = builder.label_set(vec![Label::text("thread", "app"), Label::number("pid", 7)]);
    builder.add(&stack, labels, &[4]);
    builder.finish()
}

fn store(desk: &Desk, name: &str, profile: &Profile) {
    let mut bytes = Vec::new();
    profile.write(Format::Pprof, &mut bytes).unwrap();
    desk.write(name, bytes);
}

fn rows(table: &str) -> Vec<String> {
    let rows = table.lines().skip_while(|line| !line.ends_with("Function"));
    let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    rows.skip(1).map(words).collect()
}

#[test]
fn a_recording_and_its_folded_file_have_the_same_functions() {
    let desk = Desk::new();
    store(&desk, "r.pb.gz", &recording("hash", 5));
    desk.print("rootward report r.pb.gz -o r.folded");
    let sum = desk.print("rootward report r.pb.gz r.folded");
    assert_eq!(rows(&sum), ["100.00% 8 100.00% 8 hash"]);
    for sides in ["r.pb.gz --diff r.folded", "r.folded --diff r.pb.gz"] {
        let change = desk.print(&format!("rootward report {sides} --sort total"));
        let rows = rows(&change);
        assert_eq!(rows.len(), 3, "{change}");
        assert!(rows.iter().all(|row| row.starts_with("0% ")), "{change}");
        assert_eq!(rows[1], "0% 100.00% 100.00% 0% hash");
    }
}

#[test]
fn python_code_that_has_moved_is_no_change_in_any_format() {
    let desk = Desk::new();
    for (name, line) in [("old", 5), ("new", 9)] {
        store(&desk, &format!("{name}.pb.gz"), &recording("hash", line));
        desk.print(&format!("rootward report {name}.pb.gz -o {name}.folded"));
    }
    for format in ["pb.gz", "folded"] {
        let change = desk.print(&format!(
            "rootward report new.{format} --diff old.{format} -o -"
        ));
        assert_eq!(change, "app;run (a.py)_[j];hash 4 4\n");
    }
}

#[test]
fn a_comparison_stays_one_and_needs_two_sides() {
    let desk = Desk::new();
    desk.write("b.folded", "app;fresh 5\n");
    desk.write("none.folded", "# nothing\n");
    desk.print("rootward report b.folded --diff a.folded --focus fresh -o d.pb.gz -o d.svg");
    assert_eq!(
        desk.print("rootward report d.pb.gz -o -"),
        "app;fresh 0 5\n"
    );
    desk.assert_refuses(
        "a.folded d.pb.gz",
        &["d.pb.gz", "only some are comparisons"],
    );
    desk.assert_refuses(
        "a.folded --diff none.folded",
        &["none.folded", "no samples"],
    );
}

#[test]
fn an_input_is_not_overwritten() {
    let desk = Desk::new();
    desk.write("b.folded", "app 1\n");
    for inputs in [
        "a.folded --focus hash",
        "*.folded",
        "b.folded --diff a.folded",
    ] {
        desk.assert_refuses(&format!("{inputs} -o ./a.folded"), &["also to be read"]);
    }
    assert_eq!(desk.print("cat a.folded"), crate::STACKS);
}

#[test]
fn a_sum_says_how_much_is_cut_and_lost() {
    let desk = Desk::new();
    let stacks = "app;[incomplete: no rules];f 50\n[lost: ring full] 10\n 40\n";
    desk.write("b.folded", stacks);
    let sum = desk.print("rootward report a.folded b.folded");
    let notes = "cut: 25.00% no rules\nlost: 5.00% ring full\nsamples: 200\n";
    assert!(sum.contains(notes), "{sum}");
    assert!(
        rows(&sum).contains(&"20.00% 40 20.00% 40 [no stack]".into()),
        "{sum}"
    );
}

#[test]
fn a_pasted_name_need_not_be_a_pattern_and_a_miss_offers_choices() {
    let desk = Desk::new();
    store(&desk, "r.pb.gz", &recording("rand.(*Rand).Perm", 5));
    let kept = desk.print("rootward report r.pb.gz --focus 'rand.(*Rand).Perm' -o -");
    assert!(kept.ends_with(";rand.(*Rand).Perm 4\n"), "{kept}");
    desk.assert_refuses("r.pb.gz --ignore '(*Rand)'", &[r"\(\*Rand\)"]);
    desk.assert_refuses("r.pb.gz --thread ap", &["the threads are app"]);
    desk.assert_refuses("r.pb.gz --label id=7", &["the labels are pid, thread"]);
}

#[test]
fn blocked_time_comes_with_its_waits() {
    let (desk, mut profile) = (Desk::new(), recording("read", 5));
    profile.sample_types[0] = ValueType::new("blocked", "nanoseconds");
    store(&desk, "r.pb.gz", &profile);
    let tables = desk.print("rootward report r.pb.gz");
    assert!(tables.ends_with(" in read < run\n"), "{tables}");
}

#[test]
fn a_small_file_cannot_fill_memory_with_its_table() {
    let (desk, mut profile) = (Desk::new(), recording(&"x".repeat(1 << 20), 5));
    profile.samples[0].stack = vec![0; 100_000];
    store(&desk, "r.pb.gz", &profile);
    desk.assert_refuses("r.pb.gz --tree --waits", &["would pass"]);
}

#[test]
fn a_scaled_comparison_keeps_what_its_base_was_scaled_by() {
    let desk = Desk::new();
    desk.write("old.folded", "app;work 10\n");
    desk.write("new.folded", "app;work 40\n");
    desk.print("rootward report new.folded --diff old.folded -o d.pb.gz");
    assert!(
        desk.print("gzip -dc d.pb.gz | strings")
            .contains("base scale of")
    );
}
