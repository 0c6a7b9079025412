//! Linux's clocks, and its structures for time.

use crate::Server;
use crate::signal::Signals;
use crate::task::Task;
use core::time::Duration;
use linux_raw_sys::general as linux;
use mortise_interfaces::processes::{Pid, Privileges};
use mortise_service::{Context, Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The unit of `clock_t`, and of the times in `/proc`.
pub const TICKS_PER_SECOND: u64 = 100;

/// `time` in whole ticks.
pub fn ticks(time: Duration) -> u64 {
    (time.as_millis() as u64) / (1000 / TICKS_PER_SECOND)
}

/// Which time on cores counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    User,
    Total,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Date,
    SinceBoot,
    /// The time that a process has spent on cores.
    Process(Pid, Measure),
    /// The time that a thread of the caller's process has.
    Thread(Pid, Measure),
}

impl Clock {
    pub fn process_time(pid: Pid) -> Self {
        Self::Process(pid, Measure::Total)
    }

    /// The clock that `task` means by `id`. The machine never sleeps, and knows no leap seconds.
    pub fn new(task: &Task, id: i32) -> Result<Self> {
        let Ok(id) = u32::try_from(id) else { return Self::of_other(task, id) };
        match id {
            linux::CLOCK_REALTIME
            | linux::CLOCK_REALTIME_COARSE
            | linux::CLOCK_REALTIME_ALARM
            | linux::CLOCK_TAI => Ok(Self::Date),
            linux::CLOCK_MONOTONIC
            | linux::CLOCK_MONOTONIC_RAW
            | linux::CLOCK_MONOTONIC_COARSE
            | linux::CLOCK_BOOTTIME
            | linux::CLOCK_BOOTTIME_ALARM => Ok(Self::SinceBoot),
            linux::CLOCK_PROCESS_CPUTIME_ID => Ok(Self::process_time(task.process.pid)),
            linux::CLOCK_THREAD_CPUTIME_ID => Ok(Self::Thread(task.tid, Measure::Total)),
            _ => Err(Error::INVAL),
        }
    }

    /// A negative id is an inverted pid or tid, a bit for "thread", and two for the measure.
    fn of_other(task: &Task, id: i32) -> Result<Self> {
        let measure = match id & 3 {
            1 => Measure::User,
            3 => return Err(Error::INVAL),
            _ => Measure::Total,
        };
        Ok(match (id & 4 != 0, Pid(!(id >> 3).cast_unsigned())) {
            (true, Pid::NONE) => Self::Thread(task.tid, measure),
            (true, tid) => Self::Thread(tid, measure),
            (false, Pid::NONE) => Self::Process(task.process.pid, measure),
            (false, pid) => Self::Process(pid, measure),
        })
    }

    /// Like [`Clock::new`], for a sleep or a timer.
    pub fn for_waiting(task: &Task, id: i32) -> Result<Self> {
        match id.cast_unsigned() {
            linux::CLOCK_REALTIME_COARSE
            | linux::CLOCK_MONOTONIC_COARSE
            | linux::CLOCK_MONOTONIC_RAW => {
                return Err(Error::OPNOTSUPP);
            }
            linux::CLOCK_REALTIME_ALARM | linux::CLOCK_BOOTTIME_ALARM => {
                task.require(Privileges::WAKE_ALARM)?
            }
            _ => {}
        }
        Self::new(task, id)
    }

    /// Reads it, or fails with `INVAL` if its process or thread is gone.
    pub fn read(self, task: &Task) -> Result<Duration> {
        let (shim, cx) = (task.shim, &task.cx);
        match self {
            Self::Date => Ok(cx.date()),
            Self::SinceBoot => Ok(cx.now().since_boot()),
            Self::Process(pid, _) if pid != task.process.pid => {
                let process = shim.process(cx, pid).map_err(|_| Error::INVAL)?;
                self.read_within(shim, cx, &process.signals.lock(cx))
            }
            _ => self.read_within(shim, cx, &task.process.signals.lock(cx)),
        }
    }

    /// Reads it, or fails with `INVAL` if it measures another process than that of `signals`.
    pub fn read_within(self, shim: &Server, cx: &Context, signals: &Signals) -> Result<Duration> {
        let (usage, measure) = match self {
            Self::Date => return Ok(cx.date()),
            Self::SinceBoot => return Ok(cx.now().since_boot()),
            Self::Process(pid, _) if pid != signals.threads[0].tid => return Err(Error::INVAL),
            Self::Process(_, measure) => {
                let threads = signals.threads.iter().map(|thread| thread.report(shim).usage);
                (threads.fold(signals.ended_threads, core::ops::Add::add), measure)
            }
            Self::Thread(tid, measure) => {
                (signals.threads.get(tid).ok_or(Error::INVAL)?.report(shim).usage, measure)
            }
        };
        Ok(if measure == Measure::User { usage.user } else { usage.user + usage.system })
    }
}

/// `struct timespec`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Timespec {
    pub seconds: i64,
    pub nanoseconds: i64,
}

impl Timespec {
    /// The time that it stands for, or `INVAL` if it is negative or not normalised.
    pub fn duration(self) -> Result<Duration> {
        match (self.seconds, self.nanoseconds) {
            (0.., 0..1_000_000_000) => {
                Ok(Duration::new(self.seconds as u64, self.nanoseconds as u32))
            }
            _ => Err(Error::INVAL),
        }
    }
}

impl From<Duration> for Timespec {
    fn from(time: Duration) -> Self {
        Self {
            seconds: time.as_secs().try_into().unwrap_or(i64::MAX),
            nanoseconds: time.subsec_nanos().into(),
        }
    }
}

/// `struct timeval`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Timeval {
    pub seconds: i64,
    pub microseconds: i64,
}

impl Timeval {
    /// The time that it stands for, or `INVAL` if it is negative or not normalised.
    pub fn duration(self) -> Result<Duration> {
        let nanoseconds = self.microseconds.saturating_mul(1000);
        Timespec { seconds: self.seconds, nanoseconds }.duration()
    }
}

impl From<Duration> for Timeval {
    fn from(time: Duration) -> Self {
        let Timespec { seconds, nanoseconds } = time.into();
        Self { seconds, microseconds: nanoseconds / 1000 }
    }
}
