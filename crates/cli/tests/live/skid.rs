//! Splicing and branch records, on a trace of every instruction of a real program.

use std::collections::HashMap;
use std::io::Write;
use std::process::Command;

use libbpf_rs::{Link, Object};
use rootward::{Format, Frame, FrameKind, Recorder, StackKeys, Target};

use crate::harness::{Running, program};
use crate::own_programs::{entries, load};

const STEPS: &str = "60000";
const IN_KERNEL: u64 = 255;
const SCRIPT: &str = r#"
    for my $round (1..1000) {
        kill 'USR1', $$ if $round == 3;
        my %seen = map { sprintf("%s-%d", "word" x ($_ % 3), $_ * $round) => $_ } 1..4;
        join(",", map { s/(\d+)/<$1>/r } sort keys %seen) =~ /(\w+)-</ or die;
    }"#;

/// One build of `skid.bpf.c`. Each has its own keys, so that no true stack can help a splice.
pub struct Observer {
    keys: StackKeys,
    object: Object,
    _link: Link,
}

impl Observer {
    fn new(recorder: &Recorder, pid: u32, object: &str) -> Self {
        let target = Target::Processes(vec![pid]);
        let keys = recorder.clone().cache_dir(None).stack_keys(target).unwrap();
        let object = load(&keys, object);
        let _link = object.progs_mut().next().unwrap().attach().unwrap();
        Self {
            keys,
            object,
            _link,
        }
    }

    /// The keys with this much skid, by step.
    fn keys(&self, skid: u64) -> HashMap<u64, u64> {
        let all = entries(&self.object, "keys").into_iter();
        all.filter(|(name, _)| name & 0xff == skid).collect()
    }
}

/// Which of a caller's several calls was made cannot be known, so only the leaf has its offset.
fn functions(frames: &[Frame]) -> (u64, Vec<&str>) {
    let real = frames.iter().filter(|frame| !frame.inlined);
    (frames[0].offset, real.map(|it| it.name.as_str()).collect())
}

/// Steps through a command from its first SIGUSR1. Gives the skidding observer, and the true one.
pub fn step_through(recorder: &Recorder, steps: &str, command: &[&str]) -> [Observer; 2] {
    let mut stepper = Command::new(program("single-step"));
    stepper
        .arg(steps)
        .args(command)
        .envs([("PERL_HASH_SEED", "1"), ("PYTHONHASHSEED", "1")]);
    let mut stepper = Running::ready(&mut stepper);
    let objects = [program("skid.o"), program("skid.o") + ".truth"];
    let observers = objects.map(|object| Observer::new(recorder, stepper.0.id(), &object));
    writeln!(stepper.0.stdin.as_mut().unwrap()).unwrap();
    assert!(stepper.0.wait().unwrap().success());
    observers
}

/// The keys of the samples with this much skid, of their leaves' true stacks, and of those at each
/// interrupt. Each observer meets a runtime at its own time, so samples count only once both have.
fn comparable([skidding, truth]: &[Observer; 2], skid: u64) -> [HashMap<u64, u64>; 3] {
    let (mut samples, leaves, interrupts) = (skidding.keys(skid), truth.keys(skid), truth.keys(0));
    let is_ready = |observer: &Observer, key: u64| {
        let frames = observer.keys.frames(key);
        frames
            .iter()
            .all(|it| it.name != "[incomplete: runtime not ready]")
    };
    samples.retain(|step, key| {
        is_ready(skidding, *key)
            && is_ready(truth, leaves[step])
            && is_ready(truth, interrupts[&(step - skid)])
    });
    assert!(samples.len() > 500, "only {} samples", samples.len());
    [samples, leaves, interrupts]
}

/// The shares of the samples with this much skid that are right and that are wrong, by their
/// functions' names. The rest are flagged. Also gives how many had left their function.
pub fn judge(
    observers @ [skidding, truth]: &[Observer; 2],
    skid: u64,
    judges_offsets: bool,
) -> (f64, f64, u32) {
    let [samples, true_keys, interrupts] = comparable(observers, skid);
    let ([mut right, mut flagged, mut wrong], mut moved) = ([0.0; 3], 0);
    for (step, &key) in &samples {
        let (got, wanted) = (
            skidding.keys.frames(key),
            truth.keys.frames(true_keys[step]),
        );
        let (got, wanted) = (functions(&got), functions(&wanted));
        assert!(!judges_offsets || (got.0, got.1[0]) == (wanted.0, wanted.1[0]));
        let unspliced = truth.keys.frames(interrupts[&(step - skid)]);
        moved += u32::from(functions(&unspliced).1 != wanted.1);
        *match () {
            () if got.1 == wanted.1 => &mut right,
            () if got.1[1] == "[skid]" => &mut flagged,
            () => {
                eprintln!(
                    "{:?}, not {:?}",
                    &got.1[..got.1.len().min(5)],
                    &wanted.1[..wanted.1.len().min(5)]
                );
                &mut wrong
            }
        } += 1.0 / samples.len() as f64;
    }
    eprintln!("skid {skid}: {right:.4} right, {flagged:.4} flagged, {wrong:.4} wrong");
    eprintln!("  {moved} of {} had left their function", samples.len());
    (right, wrong, moved)
}

/// The share of the samples whose stack is the true one of either their leaf or their interrupt.
#[allow(dead_code, reason = "any runtime may be removed")]
pub fn share_true_at_either_end(observers @ [skidding, truth]: &[Observer; 2], skid: u64) -> f64 {
    let [samples, leaves, interrupts] = comparable(observers, skid);
    let is_true = |(step, key): &(&u64, &u64)| {
        let got = skidding.keys.frames(**key);
        let ends = [leaves[step], interrupts[&(*step - skid)]].map(|it| truth.keys.frames(it));
        let is_true = ends.iter().any(|end| functions(end).1 == functions(&got).1);
        if !is_true {
            eprintln!(
                "{step}: {:?}, not {:?}",
                functions(&got).1,
                functions(&ends[0]).1
            );
        }
        is_true
    };
    let count = samples.iter().filter(is_true).count();
    eprintln!("{count} of {} are true at either end", samples.len());
    count as f64 / samples.len() as f64
}

#[test]
fn precise_leaves_and_branches_find_their_stacks() {
    let native = Recorder::new().runtimes("none".parse().unwrap());
    let observers = step_through(&native, STEPS, &["perl", "-e", SCRIPT]);
    let shares = [0, 5, 20].map(|skid| {
        let (right, _, moved) = judge(&observers, skid, true);
        assert!(observers[0].keys(skid).len() > 2000 && (skid == 0 || moved > 100));
        right
    });
    let [skidding, truth] = observers;
    assert!(shares[0] > 0.9999 && shares[1] >= 0.98 && shares[2] >= 0.93);

    let [cut, whole] = [&skidding, &truth].map(|it| it.keys.frames(it.keys(IN_KERNEL)[&IN_KERNEL]));
    let is_tail = cut.len() < whole.len() && whole.ends_with(&cut);
    assert!(is_tail && cut[0].kind == FrameKind::Kernel, "{cut:#?}");

    let samples = skidding.keys(0);
    let weights = samples.values().map(|&key| (key, 1));
    let (profile, _) = skidding.keys.profile("samples", "count", weights);
    let mut stored = Vec::new();
    profile.write(Format::Pprof, &mut stored).unwrap();
    let stored = rootward_profile::Profile::read(&mut stored.as_slice()).unwrap();
    assert!(stored.samples.len() > 100);
    for sample in &stored.samples {
        let mispredicted = sample.branches.iter().map(|it| it.tally.mispredicted);
        assert_eq!(mispredicted.sum::<u64>(), sample.values[0] as u64);
        assert!(sample.branches.iter().all(|it| it.to == sample.stack[0]));
    }
}
