//! What a ring's records say, copied out so that they can be sorted by time.

use rootward_kernel::abi::{Thread, Weight};
use rootward_kernel::{UserStack, is_kernel_address};
use rootward_perf::{Attr, Bytes, FIRST_MARKER, Header, IN_KERNEL, Record};
use rootward_unwind::Ending;
use rootward_unwind::state::{Cursor, REGISTER_FP, REGISTER_SP};

use super::running::thread;
use crate::monotonic_ns;
use crate::process::{Pages, live_stack};

pub(super) struct Happening {
    pub(super) pid: u32,
    pub(super) tid: u32,
    pub(super) time_ns: u64,
    pub(super) what: What,
}

pub(super) enum What {
    Sample(Box<Sample>),
    SwitchedIn,
    SwitchedOut {
        is_preempted: bool,
    },
    /// The thread was there as the recording began.
    Found(Thread),
    Named {
        thread: Thread,
        is_exec: bool,
    },
    Begun {
        parent_tid: u32,
    },
    Exited,
    /// The ring had no room for this many records.
    Lost(u64),
    Throttled,
    /// The recording ends.
    End,
}

pub(super) struct Sample {
    pub(super) begun: Box<UserStack>,
    pub(super) pages: Pages,
    pub(super) kernel: Vec<u64>,
    pub(super) period: u64,
    /// When its capture ended, or 0.
    pub(super) read_until_ns: u64,
    /// How many samples it stands for, which is 0 if another stands for it.
    pub(super) ticks: u64,
    /// Whether its walk will probably need memory that could not be read in time.
    pub(super) lacks_capture: bool,
    /// How much its capture read, even if that was in vain.
    pub(super) captured_bytes: usize,
}

impl Sample {
    pub(super) fn weight(&self) -> Weight {
        Weight {
            count: self.ticks,
            total: self.ticks * self.period,
            ..Weight::default()
        }
    }
}

impl Happening {
    pub(super) fn now(pid: u32, tid: u32, what: What) -> Self {
        Self {
            pid,
            tid,
            time_ns: monotonic_ns(),
            what,
        }
    }

    /// `period` is that of a sample which does not give its own.
    pub(super) fn parse(
        attr: &Attr,
        header: Header,
        body: Bytes,
        period: u64,
        has_room: bool,
    ) -> Option<Self> {
        let own = attr.trailing_task(body);
        let ((pid, tid), what) = match Record::parse(header, body).ok()?? {
            Record::Sample => {
                let mut sample = attr.sample(body).ok()?;
                sample.period = sample.period.max(period);
                return Self::of_sample(&sample, header.cpu_mode() == IN_KERNEL, has_room);
            }
            Record::Switch { is_out: false, .. } => (own?, What::SwitchedIn),
            Record::Switch { is_preempted, .. } => (own?, What::SwitchedOut { is_preempted }),
            Record::Comm {
                pid,
                tid,
                name,
                is_exec,
            } => {
                let thread = thread(pid, tid, name.until_nul());
                ((pid, tid), What::Named { thread, is_exec })
            }
            Record::Fork { task, .. } => (
                (task.pid, task.tid),
                What::Begun {
                    parent_tid: task.parent_tid,
                },
            ),
            Record::Exit(task) => ((task.pid, task.tid), What::Exited),
            Record::Lost(count) => ((0, 0), What::Lost(count)),
            Record::Throttle {
                is_stopped: true, ..
            } => ((0, 0), What::Throttled),
            _ => return None,
        };
        Some(Self {
            pid,
            tid,
            time_ns: attr.trailing_time(body)?,
            what,
        })
    }

    fn of_sample(sample: &rootward_perf::Sample, in_kernel: bool, has_room: bool) -> Option<Self> {
        let (pid, tid, time_ns) = (sample.pid, sample.tid, sample.time_ns?);
        let cursor = Cursor::of_some(sample.user.iter().flat_map(|it| it.registers()));
        let (sp, fp) = (cursor.registers[REGISTER_SP], cursor.registers[REGISTER_FP]);
        let user = sample.user.filter(|it| it.is_64_bit && has_room);
        let pages = Pages::of_copy(sp, fp, user.map_or(&[], |it| it.stack));
        let mut begun = live_stack::begin(0, (pid, tid), cursor, 0);
        begun.header.time_ns = time_ns;
        begun.ending = match sample.user {
            None => Ending::RegistersInFlux,
            Some(user) if !user.is_64_bit => Ending::Not64Bit,
            Some(_) if !has_room => Ending::SnapshotDropped,
            Some(_) => Ending::PageAbsent,
        };
        let chain = sample
            .chain
            .words()
            .filter(|&it| it < FIRST_MARKER && is_kernel_address(it));
        let what = What::Sample(Box::new(Sample {
            begun,
            pages,
            kernel: chain.filter(|_| in_kernel).collect(),
            period: sample.period,
            read_until_ns: 0,
            ticks: 1,
            lacks_capture: false,
            captured_bytes: 0,
        }));
        Some(Self {
            pid,
            tid,
            time_ns,
            what,
        })
    }

    /// All records up to this time must be at hand before it can be used.
    pub(super) fn settled_ns(&self) -> u64 {
        match &self.what {
            What::Sample(sample) => sample.read_until_ns.max(self.time_ns),
            _ => self.time_ns,
        }
    }

    /// About how much memory it takes.
    pub(super) fn size(&self) -> usize {
        size_of::<Self>()
            + match &self.what {
                What::Sample(sample) => sample.pages.size() + size_of::<UserStack>(),
                _ => 0,
            }
    }
}
