//! LuaJIT's frames, against what `debug.getinfo` gives.

use crate::harness::{Interpreter, Stacks, script, with_interpreters};

with_interpreters!("/usr/bin/luajit", ["luajit-openresty/bin/luajit"];
    chains_are_exact_in_the_interpreter,
    chains_are_exact_with_traces,
    a_blocked_process_shows_its_functions,
    a_callback_keeps_its_c_caller_while_it_is_entered_and_left,
    an_error_on_its_way_through_c_invents_no_frame,
    a_function_has_its_own_name_after_a_tail_call,
    a_callee_that_is_built_in_or_chosen_has_no_other_functions_name,
    a_function_that_takes_a_freed_ones_place_has_its_own_name,
    stripped_functions_are_not_taken_for_the_main_chunk
);

#[track_caller]
fn assert_chains(lua: &Interpreter, mode: &str) -> Stacks {
    let run = lua.record(
        "record -F 1999",
        &[mode, &script("luajit", "chains.lua"), "1"],
    );
    let stacks = run.assert_told(&["chains.lua"], &["work"], &["tell", "frames_from"], 0.99);
    stacks.assert_order("<chains.lua:33>", &["sorting", "sort", "<chains.lua:33>"]);
    stacks.assert_order(
        "<chains.lua:38>",
        &["through_ffi", "qsort", "<chains.lua:38>"],
    );
    stacks.assert_order(
        "<chains.lua:62>",
        &["resuming", "producer", "<chains.lua:62>"],
    );
    stacks
}

fn chains_are_exact_in_the_interpreter(lua: &Interpreter) {
    let stacks = assert_chains(lua, "-joff");
    stacks.assert_order("__index (chains", &["variadic", "__index"]);
    assert!(stacks.share(&stacks.under("spin")) > 0.9, "{stacks}");
}

fn chains_are_exact_with_traces(lua: &Interpreter) {
    let stacks = assert_chains(lua, "-jon");
    let traced = stacks.in_order(&["spin", "[compiled trace]"]);
    assert!(stacks.share(&traced) > 0.5, "{stacks}");
}

fn a_blocked_process_shows_its_functions(lua: &Interpreter) {
    let code =
        "function inner() print() io.flush() io.read() end function outer() inner() end outer()";
    lua.assert_blocked_under(
        &["-e", code],
        &["main chunk", "outer", "inner", "read", "vfs_read"],
    );
}

fn a_callback_keeps_its_c_caller_while_it_is_entered_and_left(lua: &Interpreter) {
    let run = lua.record("record", &["-joff", &script("luajit", "callbacks.lua")]);
    let in_c = run
        .stacks
        .in_order(&["main chunk", "rank (", "qsort_[j]", "qsort_r"]);
    assert!(in_c.total() > 50, "{}", run.stacks);
    // The code that enters a callback has no name, and is known by standing under qsort_r.
    let is_called_back = |frame: &str| {
        frame.starts_with("luajit+") && in_c.in_order(&["qsort_r", frame]).total() > 0
    };
    let skips_c = |pair: &[String]| pair[0] == "qsort_[j]" && is_called_back(&pair[1]);
    let skipping = run.stacks.filter(|it| it.windows(2).any(skips_c));
    assert_eq!(skipping.total(), 0, "{skipping}");
    // Lua's frames take the place of the frame that lua_pcall() makes.
    let is_misplaced =
        |pair: &[String]| pair[1].starts_with("main chunk") && pair[0] != "lua_pcall";
    let misplaced = run.stacks.filter(|it| it.windows(2).any(is_misplaced));
    assert_eq!(misplaced.total(), 0, "{misplaced}");
    assert!(run.stacks.under("sort").total() > 50, "{}", run.stacks);
    run.stacks.assert_whole(0.95);
}

fn a_function_has_its_own_name_after_a_tail_call(lua: &Interpreter) {
    let run = lua.record("record", &["-joff", &script("luajit", "tails.lua")]);
    let at_work = run.stacks.under("work");
    let callers = [
        "by_upvalue (tails.lua:7)",
        "by_global (tails.lua:8)",
        "by_field (tails.lua:10)",
        "by_method (tails.lua:11)",
        "<tails.lua:12> (tails.lua:12)",
    ];
    let counts = callers.map(|it| at_work.in_order(&["main (", it, "work ("]).total());
    assert!(counts.iter().all(|&it| it > 20), "{at_work}");
    assert_eq!(at_work.in_order(&["wrapper_"]).total(), 0, "{at_work}");
}

fn an_error_on_its_way_through_c_invents_no_frame(lua: &Interpreter) {
    let code = r#"
        local ffi = require("ffi")
        ffi.cdef("void qsort(void *, size_t, size_t, int (*)(void *, void *));")
        local pair, fail = ffi.new("int[2]"), ffi.cast("int (*)(void *, void *)", function() error(1) end)
        local function rank() ffi.C.qsort(pair, 2, 4, fail) end
        repeat for _ = 1, 100 do pcall(rank) end until os.clock() > 0.5"#;
    let stacks = lua.record("record", &["-joff", "-e", code]).stacks;
    let raising = stacks.with("_Unwind_RaiseException");
    let whole = raising.filter(|it| !it[1].starts_with("[incomplete"));
    assert!(raising.total() > 100, "{stacks}");
    assert_eq!(stacks.under("[compiled trace]").total(), 0, "{stacks}");
    let in_order = whole.in_order(&["main chunk", "pcall", "qsort_[j]", "qsort_r", "error"]);
    assert_eq!(in_order.total(), whole.total(), "{whole}");
}

fn a_callee_that_is_built_in_or_chosen_has_no_other_functions_name(lua: &Interpreter) {
    let code = r#"
        local function relay(text) return string.rep(text, 200000) end
        local function chosen() for _ = 1, 1e5 do end end
        local function unused() end
        local function choose(given) (given or unused)() end
        repeat relay("ab") choose(chosen) until os.clock() > 0.5"#;
    let stacks = lua.record("record", &["-joff", "-e", code]).stacks;
    let [named, nameless] = [["main chunk", "rep_[j]"], ["choose", "<(command line):3>"]]
        .map(|it| stacks.in_order(&it).total());
    assert!(named > 30 && nameless > 30, "{stacks}");
    assert_eq!(
        stacks.with("relay_[j]").total() + stacks.under("unused").total(),
        0,
        "{stacks}"
    );
}

fn stripped_functions_are_not_taken_for_the_main_chunk(lua: &Interpreter) {
    let code = r#"
        local source = "function work() for _ = 1, 5e7 do end end work() return 1"
        load(string.dump(load(source), true))()"#;
    let stacks = lua.record("record", &["-joff", "-e", code]).stacks;
    stacks.assert_order("work", &["main chunk", "<stripped>", "work"]);
}

fn a_function_that_takes_a_freed_ones_place_has_its_own_name(lua: &Interpreter) {
    assert_own_names(lua, "local");
    assert_own_names(lua, "");
}

/// The name of a local function is among its caller's names, and a global's among its constants.
fn assert_own_names(lua: &Interpreter, scope: &str) {
    let code = &r#"
        local source = "SCOPE function N() local e = os.clock() + 0.1 repeat until os.clock() > e end N()"
        local function run(name) load(source:gsub("N", name), "=plugin")() _G[name] = nil collectgarbage() end
        function under_red() run("red") end
        function under_tan() run("tan") end
        for _ = 1, 3 do under_red() under_tan() end"#.replace("SCOPE", scope);
    let stacks = lua.record("record", &["-joff", "-e", code]).stacks;
    for (name, other) in [("red", "tan"), ("tan", "red")] {
        let under = stacks.under(&format!("under_{name}"));
        assert!(under.share(&under.under(name)) > 0.95, "{under}");
        assert_eq!(under.under(other).total(), 0, "{under}");
    }
}
