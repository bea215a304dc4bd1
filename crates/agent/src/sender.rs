//! The thread that empties the spool, oldest first, as fast as the receiver allows.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use crate::otlp::{Answer, Client, Delay, Fate, Parcel, Part};
use crate::spool::{Backlog, Outcome, Progress, Spool, Taken};
use crate::turns::Turns;
use crate::{Log, lock, spawn};

const FIRST_PAUSE: Duration = Duration::from_millis(if cfg!(test) { 5 } else { 1000 });
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The cap on `Retry-After`. A receiver that asks for longer probably has a wrong clock.
const LONGEST_REQUESTED_PAUSE: Duration = Duration::from_secs(3600);
/// Half of the burst that Pyroscope allows by default, and half of its rate.
const REQUEST_LIMIT: usize = 1 << 20;
const BYTES_A_SECOND: f64 = (2 << 20) as f64;
/// The lowest that the request size limit goes: after repeated failures of unknown cause, and after
/// the receiver says that requests are too large.
const LEAST_GUESSED_LIMIT: usize = 64 << 10;
const LEAST_LIMIT: usize = 4 << 10;

#[derive(Clone)]
pub(crate) struct Sender(Arc<Shared>);

struct Shared {
    work: Mutex<Work>,
    changed: Condvar,
    log: Log,
}

struct Work {
    spool: Spool,
    turns: Turns,
    /// The current limit on a request's size, measured as for a [`Part`].
    limit: usize,
    retries: u64,
    rejected_profiles: u64,
    /// The failures since the receiver last accepted or finally rejected anything.
    failures: u32,
    /// When our own backoff ends, and when the receiver's `Retry-After` does.
    retry_at: Instant,
    allowed_at: Instant,
}

/// How exporting has gone.
pub(crate) struct State {
    pub(crate) outcomes: Vec<(&'static str, u64)>,
    pub(crate) backlog: Backlog,
    pub(crate) retries: u64,
    pub(crate) rejected_profiles: u64,
}

impl Sender {
    pub(crate) fn start(client: Client, spool: Spool, log: Log) -> anyhow::Result<Self> {
        let shared = Arc::new(Shared {
            work: Mutex::new(Work {
                spool,
                turns: Turns::default(),
                limit: REQUEST_LIMIT,
                retries: 0,
                rejected_profiles: 0,
                failures: 0,
                retry_at: Instant::now(),
                allowed_at: Instant::now(),
            }),
            changed: Condvar::new(),
            log,
        });
        let theirs = shared.clone();
        spawn("sender", move || theirs.send_all(client))?;
        Ok(Self(shared))
    }

    /// Takes an interval's request, or `None` if it has no samples.
    pub(crate) fn queue(&self, start: SystemTime, body: Option<Vec<u8>>) {
        let spool = &mut lock(&self.0.work).spool;
        let added = match body {
            Some(body) => spool.add(start, &body),
            None => spool.add_empty(start).map(|()| 0),
        };
        match added {
            Ok(0) => {}
            Ok(old) => (self.0.log)(&format!("the spool is full: dropped the oldest {old}")),
            Err(error) => (self.0.log)(&format!("dropped an interval: {error:#}")),
        }
        self.0.changed.notify_all();
    }

    /// Sends now, skipping any backoff, and waits up to `limit` for the spool to empty or a request
    /// to fail. Logs how many intervals are left.
    pub(crate) fn flush(&self, limit: Duration) {
        let (mut work, deadline) = (lock(&self.0.work), Instant::now() + limit);
        let retries = work.retries;
        work.retry_at = Instant::now();
        self.0.changed.notify_all();
        while work.spool.backlog().intervals > 0
            && work.retries == retries
            && work.allowed_at.max(Instant::now()) < deadline
        {
            work = self.0.wait(work, deadline);
        }
        if let left @ 1.. = work.spool.backlog().intervals {
            (self.0.log)(&format!(
                "intervals left in the spool for the next run: {left}"
            ));
        }
    }

    pub(crate) fn state(&self) -> State {
        let work = lock(&self.0.work);
        State {
            outcomes: Outcome::ALL
                .map(|it| (it.name(), work.spool.count(it)))
                .into(),
            backlog: work.spool.backlog(),
            retries: work.retries,
            rejected_profiles: work.rejected_profiles,
        }
    }
}

impl Shared {
    fn send_all(&self, mut client: Client) {
        // The decoded interval is kept between its parts, so that a large one is decoded once.
        let mut parcel = None;
        loop {
            let (taken, limit) = self.next();
            let mut progress = taken.progress;
            let part = taken.body.map_err(|it| it.to_string()).and_then(|body| {
                let known = parcel.take().filter(|it: &Parcel| it.stored == body);
                parcel = known.or_else(|| Parcel::open(body));
                let part = parcel.as_ref().and_then(|it| it.next(&progress, limit));
                part.ok_or_else(|| format!("{} is damaged", taken.name))
            });
            let sent = part.map(|part| (client.send(&part.body, part.pieces.len()), part));
            let work = &mut *lock(&self.work);
            let noted = match sent {
                Ok((answer, part)) => {
                    if !self.heed(answer, (&taken.name, &part), &mut progress, work) {
                        work.spool.give_back(None)
                    } else if parcel.take_if(|it| it.is_settled(&progress)).is_some() {
                        work.spool.give_back(Some(progress.outcome()))
                    } else {
                        work.spool.give_back_rest(progress)
                    }
                }
                Err(error) => {
                    (self.log)(&format!(
                        "dropped an interval that cannot be read back: {error}"
                    ));
                    work.spool.give_back(Some(Outcome::Unstored))
                }
            };
            if let Err(error) = noted {
                (self.log)(&format!("{error:#}"));
            }
            work.turns.retain(|name| work.spool.holds(name));
            self.changed.notify_all();
        }
    }

    /// Waits until an interval may be sent. Returns it with the size limit for its next request.
    fn next(&self) -> (Taken, usize) {
        let mut guard = lock(&self.work);
        loop {
            let work = &mut *guard;
            let mut due = work.retry_at.max(work.allowed_at);
            if due <= Instant::now() {
                if let Some(taken) = work.spool.take(|name| work.turns.is_aside(name)) {
                    let guess = REQUEST_LIMIT >> work.turns.halvings(&taken.name).min(16);
                    return (taken, work.limit.min(guess.max(LEAST_GUESSED_LIMIT)));
                }
                due = Instant::now() + LONGEST_PAUSE;
            }
            guard = self.wait(guard, due);
        }
    }

    /// Acts on the receiver's answer. Returns whether any of the part needs no more sending.
    fn heed(
        &self,
        answer: Answer,
        (name, part): (&str, &Part),
        progress: &mut Progress,
        work: &mut Work,
    ) -> bool {
        let all = |fate| vec![fate; part.pieces.len()];
        let (mut fates, cause, after, delay) = match answer {
            Answer::TooLarge(cause) if part.size.min(work.limit) > LEAST_LIMIT => {
                work.limit = LEAST_LIMIT.max(part.size.min(work.limit) / 2);
                (self.log)(&format!("sending smaller requests: {cause}"));
                return false;
            }
            Answer::TooLarge(cause) | Answer::Refused(cause) => {
                (all(Fate::Rejected), cause, None, None)
            }
            Answer::Later {
                cause,
                after,
                delay,
            } => (all(Fate::Again), cause, after, Some(delay)),
            Answer::Each {
                cause,
                after,
                fates,
            } => (fates, cause, after, Some(Delay::Failed)),
            Answer::Taken { rejected, remark } => {
                self.tell_of_success(rejected, &remark, work);
                progress.has_rejected |= rejected > 0;
                (all(Fate::Taken), remark, None, None)
            }
        };
        let has_taken = fates.contains(&Fate::Taken);
        if has_taken {
            work.turns.succeed(name);
        } else if let Some(delay @ (Delay::Failed | Delay::Late)) = delay {
            // A request that timed out may have been stored. It must not shrink, so that the
            // receiver can recognize the retry.
            if work.turns.fail(name, delay != Delay::Late) {
                (self.log)("gave up a request that always fails while others are taken");
                fates = all(Fate::Rejected);
            }
        }
        let rejected = fates.iter().filter(|it| **it == Fate::Rejected).count();
        progress.has_taken |= has_taken;
        progress.has_rejected |= rejected > 0;
        if rejected > 0 {
            (self.log)(&format!(
                "dropped {rejected} of an interval's profiles: {cause}"
            ));
        }
        if has_taken {
            work.rejected_profiles = work.rejected_profiles.saturating_add(rejected as u64);
        }
        let mut has_settled = false;
        for ((profile, samples), fate) in part.pieces.iter().zip(&fates) {
            if *fate != Fate::Again {
                progress.advance(*profile, samples.end);
                (has_settled, work.failures) = (true, 0);
            }
        }
        let now = Instant::now();
        work.retry_at = now + Duration::from_secs_f64(part.size as f64 / BYTES_A_SECOND);
        if fates.contains(&Fate::Again) {
            if work.failures == 0 {
                (self.log)(&format!("profiles wait in the spool: {cause}"));
            }
            work.allowed_at = now + after.unwrap_or_default().min(LONGEST_REQUESTED_PAUSE);
            work.retry_at = now + pause(work.failures);
            (work.failures, work.retries) = (work.failures.saturating_add(1), work.retries + 1);
        }
        has_settled
    }

    fn tell_of_success(&self, rejected: u64, remark: &str, work: &mut Work) {
        work.rejected_profiles = work.rejected_profiles.saturating_add(rejected);
        if rejected > 0 {
            (self.log)(&format!(
                "the receiver rejected {rejected} of an interval's profiles: {remark}"
            ));
        } else if !remark.is_empty() {
            (self.log)(&format!("the receiver warns: {remark}"));
        } else if work.failures > 0 {
            (self.log)("the receiver takes profiles again");
        }
    }

    fn wait<'a>(&self, work: MutexGuard<'a, Work>, until: Instant) -> MutexGuard<'a, Work> {
        let waited =
            (self.changed).wait_timeout(work, until.saturating_duration_since(Instant::now()));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// Exponential backoff, with jitter so that many agents do not all retry at once.
fn pause(failures: u32) -> Duration {
    let longest = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << failures.min(16)));
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}
