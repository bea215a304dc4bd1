//! What `perf script` prints.

use crate::Desk;

const CHAINS: &str = "\
# ========
# cmdline : /usr/bin/perf record -g
#
Web Content 2  7/8   [001]   100.000001:    1000000 cpu-clock:pppH: 
\tffffffff81000100 vfs_read+0x10 ([kernel.kallsyms])
\t            1100 hash+0x4 (inlined)
\t            1100 Cart::add(int, char (*)())+0x4 (/opt/my app (deleted))
\t            2200 [unknown] (/lib/libz.so.1)
\t            1200 main+0x9 (/opt/my app (deleted))

cc1     9 [000]   100.000002: PERF_RECORD_COMM exec: cc1:9/9
cc1     9 [000]   100.000003:    3000000 cpu-clock:pppH: 
\t    7f0000001000 JS:*loop a.js:1+0x20 (/tmp/perf-9.map)
  a.js:3
\t               2 [unknown] ([unknown])

";

#[test]
fn call_chains_are_read_as_printed_and_as_pasted() {
    let desk = Desk::new();
    let expected = "\
Web Content 2;main;libz.so.1+0x2200;Cart::add(int, char (*)());hash_[i];vfs_read_[k] 1000
cc1;[incomplete: perf found no caller];JS:*loop a.js:1_[j] 3000
";
    let pasted = CHAINS.replace('\t', "    ").replace("\n\n", "\n");
    for text in [CHAINS, &pasted, &CHAINS.replace('\n', "\r\n")] {
        desk.write("p", text);
        assert_eq!(desk.folded("- <p --sample-type cpu"), expected);
    }
    assert_eq!(desk.folded("p --label pid=7 --thread 8").lines().count(), 1);
}

#[test]
fn fields_may_be_missing() {
    let desk = Desk::new();
    let whole = "app;main;hot";
    let alone = "app;[incomplete: recorded without -g];hot";
    let chain = "\n\t401100 hot (/bin/app)\n\t401200 main (/bin/app)\n";
    let frame = "  401100 hot+0x1 (/bin/app)\n";
    for (heading, frames, stack, weight) in [
        ("app 7 100.000001: 1000000 cpu-clock:", chain, whole, 1),
        ("app 7 100.000001: cpu-clock:", chain, whole, 1),
        ("app 7 500 cycles:u:", chain, whole, 500),
        (
            "app 7 1.000001: raw_syscalls:sys_exit: NR 0 = 5",
            "\n",
            "app",
            1,
        ),
        ("app 100.000001:", chain, whole, 1),
        (
            "app 7 [2] 1.000001: sched:sched_switch: a=1 ==> b=2",
            chain,
            whole,
            1,
        ),
        ("app 7 1.000001: 2000000 offcpu-time:", chain, whole, 2000),
        (
            "     app  7  1.000001:  335 cpu_core/cycles:ppp/:",
            frame,
            alone,
            335,
        ),
        ("     app  7  1.000001:", frame, alone, 1),
    ] {
        desk.write("p", [heading, frames].concat());
        assert_eq!(desk.folded("p"), format!("{stack} {weight}\n"), "{heading}");
    }
}

#[test]
fn what_is_not_a_sample_is_refused() {
    let desk = Desk::new();
    desk.write("mixed", [CHAINS, "Warning: chunks were lost\n"].concat());
    desk.assert_refuses("mixed", &["line 17", "chunks were lost"]);
    desk.write("bare", "app\n\t401100 hot\n");
    desk.assert_refuses("bare", &["`perf script` without -F"]);
}
