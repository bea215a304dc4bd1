//! Folded stacks as other tools write them.

use crate::Desk;

fn desk_with(stacks: &str) -> Desk {
    let desk = Desk::new();
    desk.write("p", stacks);
    desk
}

#[test]
fn a_host_is_one_function_with_or_without_inlined_frames() {
    for (stacks, host) in [
        ("j;hot_[j] 10\nj;hot_[j];inl_[i] 30\n", "hot (jit)"),
        ("j;hot_[0] 10\nj;hot_[1];inl_[i] 30\n", "hot (jit)"),
        ("j;hot_[k] 10\nj;hot_[k];inl_[i] 30\n", "hot (kernel)"),
    ] {
        let desk = desk_with(stacks);
        let rows = desk.functions("p --sort total");
        assert_eq!(rows.len(), 3, "{rows:?}");
        assert_eq!(rows[0], format!("25.00% 10 100.00% 40 {host}"));
        desk.print("rootward report p -o p.pb.gz");
        assert_eq!([desk.folded("p"), desk.folded("p.pb.gz")], [stacks; 2]);
    }
}

#[test]
fn small_fractions_keep_their_shares() {
    for (b, c) in [
        ("0.0014", "0.0006"),
        ("0.00000007", "0.00000003"),
        ("0.7", "0.3"),
    ] {
        let stacks = format!("a;b {b}\na;c {c}\n");
        let desk = desk_with(&stacks);
        let expected = [
            format!("70.00% {b} 70.00% {b} b"),
            format!("30.00% {c} 30.00% {c} c"),
        ];
        assert_eq!(desk.functions("p"), expected);
        assert_eq!(desk.folded("p"), stacks);
        let svg = desk.print("rootward report p -o p.svg; cat p.svg");
        assert!(svg.contains(&format!("{b} samples")), "{svg}");
    }
    let desk = desk_with("a;b 0.3333333333333333\na;c 1e15\n");
    assert_eq!(desk.folded("p --focus c"), "a;c 1000000000000000\n");
    desk_with("a 1e-15\n").assert_refuses("p", &["multiply them"]);
}

#[test]
fn fractions_of_any_size_merge() {
    let desk = desk_with("a 0.0001\n");
    desk.write("q", "a 0.5\n");
    desk.write("r", "a 2\n");
    for files in ["p q r", "r q p"] {
        assert_eq!(desk.folded(files), "a 2.5001\n");
    }
}

#[test]
fn a_name_may_open_with_a_hash() {
    let desk = desk_with("# version 2\n## 3\n#note\n#private 5\n# 1;main 2\nmain 3\n");
    assert_eq!(desk.folded("p"), "# 1;main 2\n#private 5\nmain 3\n");
}

#[test]
fn names_may_end_in_numbers() {
    let stacks = "main;Thread 1 25\nmain;Thread 2 75\n";
    for text in [stacks, stacks.trim_end()] {
        let expected = [
            "75.00% 75 75.00% 75 Thread 2",
            "25.00% 25 25.00% 25 Thread 1",
        ];
        assert_eq!(desk_with(text).functions("p"), expected);
    }
    assert_eq!(
        desk_with(stacks).folded("p --folded-weights 2"),
        "main;Thread 3 100\n"
    );

    let desk = desk_with("Reader 1 25\nWriter 2 75\n");
    let table = desk.print("rootward report p");
    assert!(table.starts_with("read as: a comparison") && table.contains("--folded-weights 1"));
    assert_eq!(
        desk.functions("p --folded-weights 1")[0],
        "75.00% 75 75.00% 75 Writer 2"
    );

    let long = String::from_iter((0..10_000).map(|n| format!("f{n} 1 1\n")));
    desk_with(&(long + "last 1\n")).assert_refuses("p", &["line 10001", "--folded-weights 1"]);
}
