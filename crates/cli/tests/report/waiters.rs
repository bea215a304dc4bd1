//! The table of functions, where the weight is time spent waiting.

use rootward_profile::{Builder, CodeKind, Format, Function, Line, Location, Module, ValueType};

use crate::Desk;

/// Stores stacks such as `FILE/leaf FILE/root [marker]`, with their wall and blocked time.
fn desk_with(stacks: &[(&str, [i64; 2])]) -> Desk {
    let types = ["wall", "blocked"].map(|name| ValueType::new(name, "count"));
    let mut builder = Builder::new(types.into());
    for (stack, values) in stacks {
        let stack = Vec::from_iter(stack.split(' ').map(|frame| {
            let Some((path, name)) = frame.split_once('/') else {
                return builder.marker(frame);
            };
            let module = Some(builder.module(Module {
                path: path.into(),
                build_id: String::new(),
                kind: if path == "k" {
                    CodeKind::Kernel
                } else {
                    CodeKind::Native
                },
            }));
            let function = builder.function(Function {
                name: name.into(),
                system_name: name.into(),
                ..Function::default()
            });
            let lines = vec![Line { function, line: 0 }];
            builder.location(Location {
                module,
                offset: 0,
                lines,
            })
        }));
        let labels = builder.label_set(Vec::new());
        builder.add(&stack, labels, values);
    }
    let (desk, mut bytes) = (Desk::new(), Vec::new());
    builder.finish().write(Format::Pprof, &mut bytes).unwrap();
    desk.write("p", bytes);
    desk
}

fn leaders(desk: &Desk, arguments: &str) -> Vec<String> {
    let rows = desk.functions(arguments);
    Vec::from_iter(rows.iter().map(|row| row.split(' ').nth(4).unwrap().into()))
}

#[test]
fn a_wait_counts_for_the_programs_own_function() {
    let desk = desk_with(&[
        (
            "app/waker -- k/__schedule k/vfs_read libc.so.6/read app/load app/main",
            [50; 2],
        ),
        (
            "k/__schedule libc.so.6/syscall app/std::thread::park app/join app/main",
            [40; 2],
        ),
        (
            "k/__schedule app/runtime.futex app/sync.(*Mutex).Lock app/main.put",
            [30; 2],
        ),
        ("k/__schedule libc.so.6/poll [incomplete]", [20; 2]),
        ("k/__schedule k/schedule k/worker_thread k/kthread", [10; 2]),
        ("[short] app/main", [5; 2]),
        ("k/copy_page libc.so.6/read app/load app/main", [45, 0]),
    ]);
    let mut expected = vec![
        "load",
        "join",
        "main.put",
        "poll",
        "worker_thread",
        "[short]",
    ];
    assert_eq!(leaders(&desk, "p --sample-type blocked"), expected);
    assert_eq!(
        leaders(&desk, "p --sample-type blocked --sort total")[0],
        "main"
    );
    expected.insert(1, "copy_page");
    assert_eq!(leaders(&desk, "p --sample-type wall"), expected);
    assert!(
        desk.print("rootward report p --callers")
            .contains("__schedule")
    );
}

#[test]
fn folded_stacks_are_waits_if_all_end_in_the_scheduler() {
    let desk = Desk::new();
    let waits = "app;main;nap;schedule_[k];__schedule_[k] 9\n";
    desk.write("off", [waits, "app;[short waits] 1\n"].concat());
    assert_eq!(leaders(&desk, "off")[0], "nap");
    desk.write("on", [waits, "app;main 1\n"].concat());
    assert_eq!(leaders(&desk, "on")[0], "__schedule");
}
