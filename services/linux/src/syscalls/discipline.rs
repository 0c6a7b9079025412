//! `adjtimex`. The date can be stepped, and a daemon can say how good it is. The clock's rate is
//! fixed, so a request to slew it or to insert a leap second gives `EOPNOTSUPP`.

use crate::task::Task;
use crate::time::{Clock, TICKS_PER_SECOND};
use crate::user::UserAddr;
use core::time::Duration;
use linux_raw_sys::general::CLOCK_REALTIME;
use mortise_interfaces::processes::Privileges;
use mortise_service::{Error, Instant, Mutex, Result};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const SET_OFFSET: u32 = 1;
const SET_FREQUENCY: u32 = 2;
const SET_MAX_ERROR: u32 = 4;
const SET_ESTIMATED_ERROR: u32 = 8;
const SET_STATUS: u32 = 0x10;
const SET_TIME_CONSTANT: u32 = 0x20;
const SET_TAI: u32 = 0x80;
const STEP: u32 = 0x100;
const USE_MICROSECONDS: u32 = 0x1000;
const USE_NANOSECONDS: u32 = 0x2000;
const SET_TICK: u32 = 0x4000;
/// The call is `adjtime`, and the bit of [`USE_NANOSECONDS`] means that it only asks.
const ADJTIME: u32 = 0x8000;

const LEAP_SECONDS: u32 = 0x30;
const UNSYNCHRONISED: u32 = 0x40;
const WRITABLE_STATUS: u32 = 0xff;
const NANOSECONDS: u32 = 0x2000;

const TIME_OK: u32 = 0;
const TIME_ERROR: u32 = 5;

const TICK_US: i64 = 1_000_000 / TICKS_PER_SECOND as i64;
/// How far the clock is taken to drift, at worst, in microseconds a second.
const TOLERANCE_PPM: i64 = 500;
/// A clock that may be this wrong is not synchronised.
const MAX_ERROR_US: i64 = 16_000_000;

/// `struct timex`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Timex {
    modes: u32,
    _padding: u32,
    offset: i64,
    frequency: i64,
    max_error: i64,
    estimated_error: i64,
    status: u32,
    _more_padding: u32,
    time_constant: i64,
    precision: i64,
    tolerance: i64,
    seconds: i64,
    fraction: i64,
    tick: i64,
    /// About a pulse a second, and TAI's offset.
    _rest: [u64; 14],
}

/// What has been said of the date.
pub struct Discipline(Mutex<Claims>);

#[derive(Clone, Copy)]
struct Claims {
    status: u32,
    /// In microseconds, and when it was so.
    max_error: (i64, Instant),
    estimated_error: i64,
    time_constant: i64,
}

impl Default for Discipline {
    fn default() -> Self {
        let max_error = (MAX_ERROR_US, Instant(0));
        Self(Mutex::new(Claims {
            status: UNSYNCHRONISED,
            max_error,
            estimated_error: MAX_ERROR_US,
            time_constant: 2,
        }))
    }
}

impl Timex {
    fn has(&self, modes: u32) -> bool {
        self.modes & modes != 0
    }

    fn check(&self) -> Result<()> {
        if self.has(SET_TICK) && self.tick.abs_diff(TICK_US) > TICK_US as u64 / 10 {
            return Err(Error::INVAL);
        }
        let is_beyond_it = (self.has(SET_OFFSET) && self.offset != 0)
            || (self.has(SET_FREQUENCY) && self.frequency != 0)
            || (self.has(SET_TICK) && self.tick != TICK_US)
            || (self.has(SET_TAI) && self.time_constant != 0)
            || (self.has(SET_STATUS) && self.status & LEAP_SECONDS != 0);
        if is_beyond_it { Err(Error::OPNOTSUPP) } else { Ok(()) }
    }

    fn step(&self, task: &Task) -> Result<()> {
        let nanoseconds =
            self.fraction.saturating_mul(if self.has(USE_NANOSECONDS) { 1 } else { 1000 });
        let fraction = crate::time::Timespec { seconds: 0, nanoseconds }.duration()?;
        let (date, seconds) =
            (task.cx.date() + fraction, Duration::from_secs(self.seconds.unsigned_abs()));
        let date =
            if self.seconds < 0 { date.checked_sub(seconds) } else { date.checked_add(seconds) };
        super::time::set_date(task, date.ok_or(Error::INVAL)?)
    }
}

impl Claims {
    fn update(&mut self, request: &Timex, now: Instant) {
        if request.has(SET_STATUS) {
            self.status = self.status & NANOSECONDS | request.status & WRITABLE_STATUS;
        }
        if request.has(USE_NANOSECONDS | USE_MICROSECONDS) {
            let unit = if request.has(USE_MICROSECONDS) { 0 } else { NANOSECONDS };
            self.status = self.status & !NANOSECONDS | unit;
        }
        if request.has(SET_MAX_ERROR) {
            self.max_error = (request.max_error.clamp(0, MAX_ERROR_US), now);
        }
        if request.has(SET_ESTIMATED_ERROR) {
            self.estimated_error = request.estimated_error.clamp(0, MAX_ERROR_US);
        }
        if request.has(SET_TIME_CONSTANT) {
            let older_scale = if self.status & NANOSECONDS == 0 { 4 } else { 0 };
            self.time_constant = request.time_constant.saturating_add(older_scale).clamp(0, 10);
        }
    }

    fn report(self, task: &Task, modes: u32) -> Timex {
        let ((claimed, since), date) = (self.max_error, task.cx.date());
        let max_error =
            claimed + TOLERANCE_PPM * task.cx.now().since(since).as_secs().cast_signed();
        let fraction =
            if self.status & NANOSECONDS == 0 { date.subsec_micros() } else { date.subsec_nanos() };
        Timex {
            modes,
            max_error: max_error.min(MAX_ERROR_US),
            estimated_error: self.estimated_error,
            status: self.status | if max_error > MAX_ERROR_US { UNSYNCHRONISED } else { 0 },
            time_constant: self.time_constant,
            precision: 1,
            tolerance: TOLERANCE_PPM << 16,
            seconds: date.as_secs().cast_signed(),
            fraction: fraction.into(),
            tick: TICK_US,
            ..Timex::new_zeroed()
        }
    }
}

pub fn adjtimex(task: &mut Task, address: UserAddr) -> Result<u32> {
    let mut request: Timex = task.read(address)?;
    let modes = request.modes;
    if request.has(ADJTIME) {
        if !request.has(SET_OFFSET) {
            return Err(Error::INVAL);
        }
        request.modes = if request.has(USE_NANOSECONDS) { 0 } else { SET_OFFSET };
    }
    if request.modes != 0 {
        task.require(Privileges::SYS_TIME)?;
    }
    request.check()?;
    if request.has(STEP) {
        request.step(task)?;
    }
    let mut claims = task.shim.discipline.0.lock(&task.cx);
    claims.update(&request, task.cx.now());
    let report = claims.report(task, modes);
    drop(claims);
    task.write(address, &report)?;
    Ok(if report.status & UNSYNCHRONISED == 0 { TIME_OK } else { TIME_ERROR })
}

pub fn clock_adjtime(task: &mut Task, clock: i32, address: UserAddr) -> Result<u32> {
    if clock.cast_unsigned() == CLOCK_REALTIME {
        return adjtimex(task, address);
    }
    task.read::<Timex>(address).and(Clock::new(task, clock)).and(Err(Error::OPNOTSUPP))
}
