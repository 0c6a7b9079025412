//! Why a signal was sent.

use super::Signal;
use crate::time::ticks;
use linux_raw_sys::general as linux;
use mortise_interfaces::processes::{Change, Event, Pid};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A signal and its cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Info {
    pub signal: Signal,
    /// `si_code`. It is positive if the system sent the signal.
    pub code: i32,
    /// The part of `siginfo_t` whose meaning depends on the code.
    pub details: [u64; 4],
}

/// `siginfo_t`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Siginfo {
    number: i32,
    errno: i32,
    pub code: i32,
    padding: i32,
    pub details: [u64; 4],
    unused: [u64; 10],
}

fn sender(pid: Pid, user: u32) -> u64 {
    u64::from(user) << 32 | u64::from(pid.0)
}

impl Info {
    pub fn from_system(signal: Signal) -> Self {
        Self { signal, code: linux::SI_KERNEL as i32, details: [0; 4] }
    }

    /// A signal from the process `pid`, whose real user is `user`.
    pub fn from_process(signal: Signal, code: i32, pid: Pid, user: u32) -> Self {
        Self { signal, code, details: [sender(pid, user), 0, 0, 0] }
    }

    pub fn from_fault(signal: Signal, code: u32, address: u64) -> Self {
        Self { signal, code: code as i32, details: [address, 0, 0, 0] }
    }

    /// The expiry of the timer `id`, which also stands for `overruns` others.
    pub fn from_timer(signal: Signal, id: i32, overruns: i32, value: u64) -> Self {
        let counts = u64::from(overruns.cast_unsigned()) << 32 | u64::from(id.cast_unsigned());
        Self { signal, code: linux::SI_TIMER, details: [counts, value, 0, 0] }
    }

    /// The id of the timer that sent it, and its overruns.
    pub fn timer(&self) -> Option<(i32, i32)> {
        (self.code == linux::SI_TIMER)
            .then_some((self.details[0] as i32, (self.details[0] >> 32) as i32))
    }

    /// Counts `later` among its overruns if both come from one timer, and says whether it did.
    pub fn absorb(&mut self, later: &Self) -> bool {
        match (self.timer(), later.timer()) {
            (Some((id, overruns)), Some((same, more)))
                if id == same && self.signal == later.signal =>
            {
                let overruns = overruns.saturating_add(more).saturating_add(1);
                *self = Self::from_timer(self.signal, id, overruns, self.details[1]);
                true
            }
            _ => false,
        }
    }

    pub fn from_child(signal: Signal, event: &Event) -> Self {
        let (code, status) = match event.change {
            Change::Exited(status) => (linux::CLD_EXITED, status),
            Change::Killed(signal) => (linux::CLD_KILLED, signal),
            Change::Stopped(signal) => (linux::CLD_STOPPED, signal),
            Change::Continued => (linux::CLD_CONTINUED, Signal::CONT.number()),
        };
        let (user, system) = (ticks(event.usage.user), ticks(event.usage.system));
        let details = [sender(event.child, event.user), status.into(), user, system];
        Self { signal, code: code as i32, details }
    }

    /// The address that could not be accessed, if that is the cause.
    pub fn fault_address(&self) -> u64 {
        let is_fault = matches!(self.signal, Signal::SEGV | Signal::BUS) && self.code > 0;
        if is_fault { self.details[0] } else { 0 }
    }
}

impl From<Info> for Siginfo {
    fn from(Info { signal, code, details }: Info) -> Self {
        Self { number: signal.number().into(), code, details, ..Self::default() }
    }
}

impl TryFrom<Siginfo> for Info {
    type Error = mortise_service::Error;

    fn try_from(Siginfo { number, code, details, .. }: Siginfo) -> mortise_service::Result<Self> {
        Ok(Self { signal: Signal::new(number.cast_unsigned())?, code, details })
    }
}
