//! `signalfd`. The file holds only a set: the signals are those of whichever thread reads or polls.

use crate::descriptor::{Kind, Label};
use crate::io::watch::Watch;
use crate::io::{self, Buffer, Transfer};
use crate::signal::{Info, Signal, SignalSet};
use crate::task::Task;
use linux_raw_sys::general as linux;
use mortise_service::{Beacon, Context, Error, Mutex, Readiness, Result, Token};
use zerocopy::{Immutable, IntoBytes};

/// `struct signalfd_siginfo`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    number: u32,
    errno: i32,
    code: i32,
    pid: u32,
    user: u32,
    fd: u32,
    timer: u32,
    band: u32,
    overrun: u32,
    trap: u32,
    status: u32,
    integer: u32,
    pointer: u64,
    user_ticks: u64,
    system_ticks: u64,
    address: u64,
    unused: [u64; 6],
}

impl From<Info> for Record {
    /// The signal and its code say which member of the union in `siginfo_t` the details are.
    fn from(info: Info) -> Self {
        const SYSTEM: i32 = linux::SI_KERNEL as i32;
        let [first, second, user_ticks, system_ticks] = info.details;
        let (low, high, integer) = (first as u32, (first >> 32) as u32, second as u32);
        let plain =
            Self { number: info.signal.number().into(), code: info.code, ..Self::default() };
        let sent = Self { pid: low, user: high, ..plain };
        match (info.code, info.signal) {
            (1..SYSTEM, Signal::CHLD) => Self { status: integer, user_ticks, system_ticks, ..sent },
            (1..SYSTEM, Signal::ILL | Signal::FPE | Signal::SEGV | Signal::BUS | Signal::TRAP) => {
                Self { address: first, ..plain }
            }
            (1..SYSTEM | linux::SI_SIGIO, _) => Self { band: low, fd: integer, ..plain },
            (linux::SI_TIMER, _) => {
                Self { timer: low, overrun: high, integer, pointer: second, ..plain }
            }
            (..=-1, _) => Self { integer, pointer: second, ..sent },
            _ => sent,
        }
    }
}

pub struct SignalReader {
    wanted: Mutex<SignalSet>,
    /// Tells of changes to the set. Its readiness is not used.
    beacon: Beacon,
}

impl SignalReader {
    pub fn new(cx: &Context, wanted: SignalSet) -> Result<Self> {
        Ok(Self { wanted: Mutex::new(wanted), beacon: Beacon::new(cx, Readiness::empty())? })
    }

    pub fn set(&self, cx: &Context, new: SignalSet) {
        let mut wanted = self.wanted.lock(cx);
        *wanted = new;
        self.beacon.publish(Readiness::empty());
    }

    fn wanted(&self, cx: &Context) -> SignalSet {
        *self.wanted.lock(cx) - SignalSet::UNSTOPPABLE
    }

    fn take(&self, task: &Task) -> Result<Record> {
        task.take_signal(self.wanted(&task.cx)).map(Record::from).ok_or(Error::AGAIN)
    }
}

impl Kind for SignalReader {
    fn label(&self) -> Label {
        Label::Anonymous("[signalfd]")
    }

    fn token(&self, _: &Task) -> Option<Token> {
        Some(self.beacon.token())
    }

    fn watch(&self, task: &Task, watch: &mut Watch) -> Result<Readiness> {
        watch.token(task, self.beacon.token())?;
        watch.token(task, task.signal_token()?)?;
        let pending = task.pending_signals() & self.wanted(&task.cx);
        Ok(if pending.is_empty() { Readiness::empty() } else { Readiness::READABLE })
    }

    fn read(&self, task: &Task, transfer: Transfer, buffers: &[Buffer]) -> Result<usize> {
        let mut done = super::read_record(task, self, transfer, buffers, || self.take(task))?;
        while io::total_bytes(buffers) - done >= size_of::<Record>()
            && let Ok(record) = self.take(task)
            && let Ok(count) = io::scatter(task, buffers, done, record.as_bytes())
        {
            done += count;
        }
        Ok(done)
    }
}
