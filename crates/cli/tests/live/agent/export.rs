//! OTLP, as OpenTelemetry's own decoder reads it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use rootward::{FrameKind, Profile};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::stage::{Stage, assert_no_gap, span, stacks_of};
use crate::harness::{Cgroup, MAIN, Running, Workdir, program, wait_until};

const CERTIFICATE: &str = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false -out pem 2>/dev/null";

fn items<'a>(owner: &'a Value, key: &str) -> &'a [Value] {
    owner[key].as_array().unwrap()
}

fn start_of(request: &Value) -> u64 {
    request["profiles"][0]["start"].as_u64().unwrap()
}

/// Each stack with its thread, as text, and its weight.
fn exported(request: &Value) -> BTreeMap<String, i64> {
    let mut weights = BTreeMap::new();
    for profile in items(request, "profiles") {
        for sample in items(profile, "samples") {
            let (pid, thread) = (&profile["resource"]["process.pid"], &sample["attributes"]);
            let stack = json!([
                pid,
                thread["thread.id"],
                thread["thread.name"],
                sample["frames"]
            ]);
            *weights.entry(stack.to_string()).or_default() += sample["weight"].as_i64().unwrap();
        }
    }
    weights
}

fn stored(profile: &Profile) -> BTreeMap<String, i64> {
    let mut weights = BTreeMap::new();
    for stack in profile.stacks() {
        let frames = stack.frames.iter().map(|frame| {
            let is_bare = frame.name.ends_with(&format!("+{:#x}", frame.offset)) && frame.line == 0;
            json!({
                "name": if is_bare && !has_stand_in(profile, &frame.name) { "" } else { &frame.name },
                "source": frame.source, "line": frame.line,
                "file": frame.file, "build_id": frame.build_id, "offset": frame.offset,
                "type": match frame.kind {
                    FrameKind::Native => "native",
                    FrameKind::Kernel => "kernel",
                    _ => "",
                },
            })
        });
        let key = json!([stack.pid, stack.tid, stack.thread, Vec::from_iter(frames)]);
        *weights.entry(key.to_string()).or_default() += stack.weight;
    }
    weights
}

/// Whether the profile stores this name, and does not just show a nameless frame so.
fn has_stand_in(profile: &Profile, name: &str) -> bool {
    let functions = rootward_profile::Profile::from(profile.clone()).functions;
    functions.iter().any(|function| function.name == name)
}

#[test]
fn an_export_over_tls_equals_the_pprof_of_its_interval() {
    let (stage, workdir) = (Stage::new(), Workdir::with(&[]));
    workdir.run(CERTIFICATE);
    let (pem, key) = (workdir.path("pem"), workdir.path("key"));
    let mut receiver = stage.receiver(&[&pem, &key]);
    receiver.listen("");
    let container = "0123456789abcdef".repeat(4);
    let cgroup = Cgroup::new(&format!("docker-{container}"));
    let url = format!("https://127.0.0.1:{}", receiver.port);
    let words = format!(
        "--otlp --dir out --interval 400ms -F 999 --cgroup {}",
        cgroup.0.display()
    );
    let agent = stage.start(stage.command(&words).envs([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*url),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", &pem),
        ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &pem),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &key),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=outranked"),
        (
            "OTEL_EXPORTER_OTLP_PROFILES_HEADERS",
            "authorization=Basic%20YQ==, x-tenant = one",
        ),
        (
            "OTEL_RESOURCE_ATTRIBUTES",
            "deployment.environment.name=a%2Cb",
        ),
    ]));
    // The cgroup empties in between, which must not end the agent.
    let script = "echo 0 >$0/cgroup.procs && exec $1";
    for line in [
        format!("{} 1", program("chain")),
        "dd if=/dev/zero of=/dev/null count=300000".into(),
    ] {
        let mut shell = Command::new("sh");
        let done = shell.args(["-c", script]).arg(&cgroup.0).arg(line).output();
        assert!(done.unwrap().status.success());
    }
    agent.terminate();

    let (profiles, requests) = (stage.profiles("out"), receiver.requests());
    assert_no_gap(&profiles);
    stacks_of(&profiles).assert_chain(&format!("{MAIN};outer;middle;inner"));
    let sampled = Vec::from_iter(profiles.iter().filter(|it| it.stacks().next().is_some()));
    assert!(sampled.len() >= 2);
    assert_eq!(requests.len(), sampled.len());
    for (request, profile) in requests.iter().zip(sampled) {
        assert_eq!(exported(request), stored(profile));
        assert_eq!(request["path"], "/v1development/profiles");
        let headers = ["content-encoding", "authorization", "x-tenant"];
        assert_eq!(
            headers.map(|it| &request["headers"][it]),
            ["gzip", "Basic YQ==", "one"]
        );
        for sent in items(request, "profiles") {
            assert_eq!(
                json!([sent["start"], sent["duration"]]),
                json!(span(profile))
            );
            assert_eq!(sent["measure"], "samples/count");
            assert_eq!(sent["period"], "1001001 cpu/nanoseconds");
        }
    }
    assert!(json!(requests).to_string().contains(r#""type":"kernel""#));
    let sent = requests
        .iter()
        .flat_map(|request| items(request, "profiles"));
    let spinning =
        Vec::from_iter(sent.filter(|it| it["samples"].to_string().contains("\"middle\"")));
    assert!(!spinning.is_empty());
    for resource in spinning.iter().map(|profile| &profile["resource"]) {
        assert_eq!(resource["process.executable.path"], program("chain"));
        assert_eq!(resource["service.name"], "unknown_service:chain");
        assert_eq!(resource["container.id"], container);
        assert_eq!(resource["deployment.environment.name"], "a,b");
    }
}

#[test]
fn the_key_of_another_certificate_is_refused_at_the_start() {
    let (stage, workdir) = (Stage::new(), Workdir::with(&[]));
    workdir.run(&format!("{CERTIFICATE}; mv key other; {CERTIFICATE}"));
    let receiver = stage.receiver(&[]);
    let mut agent = stage.command(&format!(
        "--otlp https://127.0.0.1:{} -- true",
        receiver.port
    ));
    agent.env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", workdir.path("pem"));
    agent.env("OTEL_EXPORTER_OTLP_CLIENT_KEY", workdir.path("other"));
    let output = agent.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && said.contains("no usable key"),
        "{said}"
    );
}

#[test]
fn every_interval_arrives_or_is_counted_through_outages_refusals_and_a_kill() {
    let stage = Stage::new();
    let mut receiver = stage.receiver(&[]);
    let target = Running::ready(Command::new(program("chain")).arg("100"));
    let start = |limit: &str| {
        let words = format!(
            "--otlp http://127.0.0.1:{} --dir out --interval 300ms -F 499 --metrics 0 \
             --spool-limit {limit} -p {}",
            receiver.port,
            target.pid()
        );
        let mut command = stage.command(&words);
        command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "1500");
        command.env("OTEL_EXPORTER_OTLP_COMPRESSION", "none");
        command
    };
    let (mut cramped, mut roomy) = (start("12KiB"), start("1MB"));
    let outcome = |name| format!("rootward_export_intervals_total{{outcome=\"{name}\"}}");

    let agent = stage.start(&mut cramped);
    wait_until("a full spool", || {
        agent.metric(&outcome("dropped_spool_full")) >= 2.0
    });
    assert!(agent.metric("rootward_spool_bytes") <= 12288.0);
    agent.run_for(1);
    agent.end(Some(Signal::KILL));
    let killed_at = stage.profiles("out").len();

    // Each failure is followed by an answer that settles the request, so pauses stay short.
    let answers = ["429/2", "400", "503", "partial", "slow", "200", "hang-up"];
    receiver.listen(&answers.join(" "));
    let agent = stage.start(&mut roomy);
    wait_until("the answers", || receiver.requests().len() > answers.len());
    assert!(agent.metric("rootward_export_retries_total") >= 4.0);
    assert_eq!(agent.metric("rootward_export_rejected_profiles_total"), 1.0);
    let said = agent.terminate();
    assert!(said.contains("400 Bad Request (not now)") && said.contains("too \\u{1b}[1mold"));

    let requests = receiver.requests();
    for failed in [0, 2, 4, 6] {
        assert_eq!(
            requests[failed]["profiles"],
            requests[failed + 1]["profiles"]
        );
    }
    let time = |index: usize| requests[index]["time"].as_f64().unwrap();
    assert!(time(1) - time(0) >= 2.0 && time(3) - time(2) >= 0.5);
    let times_sent = |index| {
        requests
            .iter()
            .filter(|it| start_of(it) == start_of(&requests[index]))
            .count()
    };
    assert_eq!([1, 3].map(times_sent), [2, 2]);

    let taken = requests
        .iter()
        .filter(|it| it["answer"] == "200" || it["answer"] == "partial");
    let arrived = BTreeSet::from_iter(taken.map(start_of));
    let profiles = stage.profiles("out");
    let sampled = profiles.iter().filter(|it| it.stacks().next().is_some());
    let missing = sampled.filter(|it| !arrived.contains(&span(it).0)).count() as u64;
    let ledger = fs::read(stage.path("rootward-spool/ledger.json")).unwrap();
    let counts = &serde_json::from_slice::<Value>(&ledger).unwrap()["outcomes"];
    let count = |name| counts[name].as_u64().unwrap_or(0);
    assert_eq!((count("dropped_refused"), count("partial")), (1, 1));
    assert_eq!(
        missing,
        count("dropped_refused") + count("dropped_spool_full")
    );
    assert_eq!(arrived.len() as u64, count("delivered") + count("partial"));
    // The spool outlived the kill, and SIGTERM flushed the last.
    assert!(start_of(&requests[0]) <= span(&profiles[killed_at - 1]).0);
    let last = profiles.iter().rfind(|it| it.stacks().next().is_some());
    assert_eq!(arrived.last(), Some(&span(last.unwrap()).0));
}
