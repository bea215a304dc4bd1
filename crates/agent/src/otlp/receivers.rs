//! End-to-end tests from the spool to mock receivers with the limits and quirks of real ones.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use flate2::read::GzDecoder;
use prost::Message;
use rootward_http::mock::{Server, answer};
use rootward_profile::{self as model, Label};

use super::message::Request;
use super::request::gzipped;
use super::{Client, Origin, Variables, request};
use crate::interval::Finished;
use crate::sender::Sender;
use crate::spool::Spool;
use crate::{Storage, lock};

/// An interval with this many samples for each process. Sample N has the function N % 500 and the
/// weight N + 1.
fn interval(second: u64, measure: &str, processes: &[u32]) -> Vec<u8> {
    let mut profile = model::Profile {
        sample_types: vec![model::ValueType::new(measure, "nanoseconds")],
        start: Some(UNIX_EPOCH + Duration::from_secs(second)),
        ..model::Profile::default()
    };
    for (labels, &samples) in (0..).zip(processes) {
        let pid = Label::number(Label::PID, i64::from(labels) + 1);
        (profile.label_sets).push(vec![pid, Label::text(Label::THREAD, "main")]);
        profile.samples.extend((0..samples).map(|at| model::Sample {
            stack: vec![at % 500, 0],
            labels,
            values: vec![i64::from(at) + 1],
            ..Default::default()
        }));
    }
    for function in 0..500 {
        profile.functions.push(model::Function {
            name: format!("f{function}"),
            ..model::Function::default()
        });
        profile.locations.push(model::Location {
            module: None,
            offset: 0,
            lines: vec![model::Line { function, line: 1 }],
        });
    }
    let (hashes, origin) = (Default::default(), Origin::new(&Variables::of(&[])));
    request(&Finished { profile, hashes }, &origin.unwrap()).unwrap()
}

fn decode(body: &[u8]) -> Request {
    let mut plain = Vec::new();
    GzDecoder::new(body).read_to_end(&mut plain).unwrap();
    Request::decode(&plain[..]).unwrap()
}

/// A profile as a receiver has it.
#[derive(Clone, Debug)]
struct Seen {
    second: u64,
    pid: i64,
    /// Its labels.
    series: Vec<u8>,
    id: Vec<u8>,
    period_type: String,
    weights: Vec<i64>,
}

fn profiles(request: &Request) -> Vec<Seen> {
    let tables = request.dictionary.as_ref().unwrap();
    let text = |index: i32| tables.strings[index as usize].clone();
    Vec::from_iter(request.resource_profiles.iter().map(|owner| {
        let (resource, scope) = (owner.resource.as_ref().unwrap(), &owner.scope_profiles[0]);
        let pid = resource
            .attributes
            .iter()
            .find(|it| it.key == "process.pid");
        let profile = &scope.profiles[0];
        assert!(profile.samples.len() <= 16_000);
        for sample in &profile.samples {
            let leaf = tables.stacks[sample.stack as usize].locations[0];
            let function = tables.locations[leaf as usize].lines[0].function;
            let name = text(tables.functions[function as usize].name);
            assert_eq!(name, format!("f{}", (sample.values[0] - 1) % 500));
            let thread = &tables.attributes[sample.attributes[0] as usize];
            assert_eq!(text(thread.key), "thread.name");
        }
        Seen {
            second: profile.time_unix_nano / 1_000_000_000,
            pid: pid.unwrap().value.as_ref().unwrap().number.unwrap(),
            series: [
                resource.encode_to_vec(),
                scope.scope.as_ref().unwrap().encode_to_vec(),
            ]
            .concat(),
            id: profile.profile_id.clone(),
            period_type: text(profile.period_type.as_ref().map_or(0, |it| it.name)),
            weights: profile.samples.iter().map(|it| it.values[0]).collect(),
        }
    }))
}

struct Bench {
    server: Server,
    stored: Arc<Mutex<Vec<Seen>>>,
    folder: tempfile::TempDir,
}

impl Bench {
    /// `receive` gets a request's number, size and profiles. It removes the profiles that it does
    /// not store, and returns the HTTP response.
    fn new(
        receive: impl Fn(usize, usize, &mut Vec<Seen>) -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        let stored = Arc::<Mutex<Vec<Seen>>>::default();
        let store = stored.clone();
        let server = Server::start(move |sent| {
            let request = decode(&sent.body);
            let mut seen = profiles(&request);
            let reply = receive(sent.number, request.encoded_len(), &mut seen);
            lock(&store).extend(seen);
            reply
        });
        let folder = tempfile::tempdir().unwrap();
        Self {
            server,
            stored,
            folder,
        }
    }

    fn spool(&self, name: &str) -> Spool {
        let (path, limit) = (self.folder.path().join(name), 1 << 30);
        Spool::open(&Storage { path, limit }).unwrap()
    }

    fn start(&self, mut spool: Spool, bodies: &[Vec<u8>], timeout: &str) -> Sender {
        for (second, body) in (0..).zip(bodies) {
            spool
                .add(UNIX_EPOCH + Duration::from_secs(second), body)
                .unwrap();
        }
        let variables = Variables::of(&[("OTEL_EXPORTER_OTLP_TIMEOUT", timeout)]);
        let client = Client::new(Some(&self.server.url), &variables).unwrap();
        Sender::start(client, spool, |text| eprintln!("{text}")).unwrap()
    }

    /// Sends them all, and gives the outcomes.
    fn send(&self, bodies: &[Vec<u8>]) -> String {
        outcomes(&self.start(self.spool("spool"), bodies, "60000"))
    }

    /// Each sample of these processes has been stored once, and nothing else.
    #[track_caller]
    fn assert_stored(&self, expected: &[(u64, i64, i64)]) {
        let (stored, mut weights) = (lock(&self.stored), BTreeMap::<_, Vec<i64>>::new());
        for it in &*stored {
            weights
                .entry((it.second, it.pid))
                .or_default()
                .extend(&it.weights);
        }
        let counts = weights.iter().map(|(&(second, pid), weights)| {
            assert!(weights.iter().copied().eq(1..=weights.len() as i64));
            (second, pid, weights.len() as i64)
        });
        assert_eq!(Vec::from_iter(counts), expected);
        let series = BTreeSet::from_iter(stored.iter().map(|it| (it.second, &it.series)));
        let ids = BTreeSet::from_iter(stored.iter().map(|it| &it.id));
        assert_eq!([series.len(), ids.len()], [stored.len(); 2]);
    }
}

fn wait_until(condition: impl Fn() -> bool) {
    let begun = Instant::now();
    while !condition() {
        assert!(begun.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn outcomes(sender: &Sender) -> String {
    wait_until(|| sender.state().backlog.intervals == 0);
    let counts = sender.state().outcomes.into_iter().filter(|it| it.1 > 0);
    Vec::from_iter(counts.map(|(name, count)| format!("{count} {name}"))).join(", ")
}

/// Answers with `code`, and stores the profiles only if that is 200.
fn status(code: u16, seen: &mut Vec<Seen>) -> Vec<u8> {
    seen.retain(|_| code == 200);
    answer(code, "", b"")
}

#[test]
fn wall_time_has_a_period_type_even_from_a_spool_without_and_blocked_time_has_none() {
    let mut old = decode(&interval(2, "wall", &[1]));
    old.resource_profiles[0].scope_profiles[0].profiles[0].period_type = None;
    let bench = Bench::new(|_, _, seen| status(200, seen));
    let bodies = [
        interval(0, "wall", &[1]),
        interval(1, "blocked", &[1]),
        gzipped(&old),
    ];
    assert_eq!(bench.send(&bodies), "3 delivered");
    let types = Vec::from_iter(lock(&bench.stored).iter().map(|it| it.period_type.clone()));
    assert_eq!(types, ["wall", "", "wall"]);
    assert_eq!(bench.server.requests()[1].body, bodies[1]);
}

#[test]
fn a_large_interval_is_split_and_a_restart_repeats_no_part() {
    let bench = Bench::new(|number, size, seen| {
        assert!(size <= 1 << 20);
        if number == 2 {
            seen.clear();
            return answer(503, "Retry-After: 3000\r\n", b"");
        }
        status(200, seen)
    });
    let body = interval(0, "wall", &[5, 40_000, 9000, 7]);
    let first = bench.start(bench.spool("spool"), &[body], "60000");
    wait_until(|| first.state().retries == 1);
    // The first sender keeps its folder locked.
    let second = bench.folder.path().join("second");
    drop(bench.spool("second"));
    for name in ["ledger.json", "19700101T000000.000Z.otlp.gz"] {
        std::fs::copy(second.with_file_name("spool").join(name), second.join(name)).unwrap();
    }
    let second = bench.start(bench.spool("second"), &[], "60000");
    assert_eq!(outcomes(&second), "1 delivered");
    bench.assert_stored(&[(0, 1, 5), (0, 2, 40_000), (0, 3, 9000), (0, 4, 7)]);
}

#[test]
fn requests_shrink_to_a_limit_that_is_stated_or_not() {
    for code in [413, 429] {
        let bench =
            Bench::new(move |_, size, seen| status(if size > 50_000 { code } else { 200 }, seen));
        assert_eq!(bench.send(&[interval(0, "wall", &[6000])]), "1 delivered");
        bench.assert_stored(&[(0, 1, 6000)]);
    }
    let bench = Bench::new(|_, _, seen| status(413, seen));
    assert_eq!(
        bench.send(&[interval(0, "wall", &[200])]),
        "1 dropped_refused"
    );
}

#[test]
fn only_the_profiles_that_an_error_names_are_sent_again() {
    for (code, second_cause, outcome, stored) in [
        (
            429,
            "resource_exhausted",
            "1 delivered",
            &[(0, 1, 4), (0, 2, 5), (0, 3, 6)][..],
        ),
        (
            400,
            "invalid_argument",
            "1 partial",
            &[(0, 2, 5), (0, 3, 6)],
        ),
    ] {
        let bench = Bench::new(move |number, _, seen| {
            if number > 0 {
                return status(200, seen);
            }
            seen.retain(|it| it.pid == 2);
            let text = format!(
                "2 errors: push series with index 2 and id a failed: resource_exhausted: no; \
                 push series with index 0 and id b failed: {second_cause}: no"
            );
            answer(code, "", text.as_bytes())
        });
        assert_eq!(bench.send(&[interval(0, "wall", &[4, 5, 6])]), outcome);
        bench.assert_stored(stored);
    }
}

#[test]
fn a_request_that_always_fails_is_passed_and_given_up_but_an_outage_drops_nothing() {
    let bodies = Vec::from_iter((0..7).map(|second| interval(second, "wall", &[1])));
    let all = Vec::from_iter((0..7).map(|second| (second, 1, 1)));
    for failure in [answer(429, "", b""), Vec::new()] {
        let bench = Bench::new(move |_, _, seen| match seen[0].second {
            0 => seen.pop().map(|_| failure.clone()).unwrap(),
            _ => status(200, seen),
        });
        assert_eq!(bench.send(&bodies), "6 delivered, 1 dropped_refused");
        bench.assert_stored(&all[1..]);
    }
    let bench = Bench::new(|number, _, seen| status(if number < 9 { 503 } else { 200 }, seen));
    assert_eq!(bench.send(&bodies), "7 delivered");
    bench.assert_stored(&all);
}

#[test]
fn a_receiver_slower_than_the_timeout_gets_later_intervals_once() {
    let bench = Bench::new(|_, _, seen| {
        std::thread::sleep(Duration::from_millis(1100));
        status(200, seen)
    });
    let bodies = [0, 1].map(|second| interval(second, "wall", &[1]));
    let sender = bench.start(bench.spool("spool"), &bodies, "1000");
    assert_eq!(outcomes(&sender), "2 delivered");
    let sent = Vec::from_iter(bench.server.requests().into_iter().map(|it| it.body));
    assert_eq!(sent, [0, 0, 1].map(|at| bodies[at].clone()));
}

#[test]
fn a_damaged_file_is_counted_and_a_ledger_without_progress_keeps_its_counts() {
    let bench = Bench::new(|_, _, seen| status(200, seen));
    drop(bench.spool("spool"));
    let ledger = r#"{"outcomes":{"dropped_spool_full":9},"settled":["gone.otlp.gz"]}"#;
    std::fs::write(bench.folder.path().join("spool/ledger.json"), ledger).unwrap();
    let good = interval(2, "wall", &[3]);
    let mut astray = decode(&good);
    astray.resource_profiles[0].scope_profiles[0].profiles[0].samples[1].stack = -1;
    assert_eq!(
        bench.send(&[good[..50].into(), gzipped(&astray), good]),
        "1 delivered, 9 dropped_spool_full, 2 dropped_disk_error"
    );
    bench.assert_stored(&[(2, 1, 3)]);
}
