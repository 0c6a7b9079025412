//! The shim's own clock: processes' real-time timers, and the load average.

use crate::Server;
use crate::process::{Activity, Process};
use crate::signal::{Info, Signal};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::processes::Pid;
use mortise_service::system::Notification;
use mortise_service::{Context, Error, Instant, Mutex, Result};

/// The least time between two expiries of a timer. They are served above every program's
/// priority, so a tiny interval would take a core for itself.
const MIN_PAUSE: Duration = Duration::from_millis(1);

/// A load average of one.
pub const LOAD_ONE: u64 = 1 << 11;
const LOAD_PERIOD: Duration = Duration::from_secs(5);
/// What is left after one period of the averages over 1, 5 and 15 minutes.
const LOAD_DECAYS: [u64; 3] = [1884, 2014, 2037];

/// The state of a timer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setting {
    /// The time until it expires. Zero means that it does not run.
    pub remaining: Duration,
    /// The time between expiries after that. Zero means that there are none.
    pub interval: Duration,
}

struct Alarm {
    process: Arc<Process>,
    deadline: Instant,
    interval: Duration,
}

impl Alarm {
    fn setting(&self, now: Instant) -> Setting {
        let remaining = self.deadline.since(now).max(Duration::from_micros(1));
        Setting { remaining, interval: self.interval }
    }
}

/// The timers that are running.
pub struct Alarms {
    running: Mutex<Vec<Alarm>>,
    changed: Notification,
    loads: [AtomicU64; 3],
}

impl Alarms {
    pub fn new(cx: &Context) -> Result<Self> {
        Ok(Self {
            running: Mutex::default(),
            changed: cx.notification_new()?,
            loads: Default::default(),
        })
    }

    pub fn get(&self, cx: &Context, pid: Pid) -> Setting {
        let running = self.running.lock(cx);
        let alarm = running.iter().find(|alarm| alarm.process.pid == pid);
        alarm.map(|alarm| alarm.setting(cx.now())).unwrap_or_default()
    }

    /// Stops a process's timer, and returns how it stood.
    pub fn cancel(&self, cx: &Context, pid: Pid) -> Setting {
        let mut running = self.running.lock(cx);
        let index = running.iter().position(|alarm| alarm.process.pid == pid);
        index.map(|index| running.swap_remove(index).setting(cx.now())).unwrap_or_default()
    }

    /// Sets a process's timer, and returns how it stood.
    pub fn set(&self, cx: &Context, process: &Arc<Process>, new: Setting) -> Result<Setting> {
        let old = self.cancel(cx, process.pid);
        if !new.remaining.is_zero() {
            let deadline = cx.now() + new.remaining;
            let alarm = Alarm { process: process.clone(), deadline, interval: new.interval };
            self.running.lock(cx).push(alarm)?;
            cx.notification_signal(self.changed)?;
        }
        Ok(old)
    }

    /// Signals the owners of the timers that are due, and returns when the next will be.
    fn expire(&self, shim: &Server, cx: &Context, now: Instant) -> Result<Instant> {
        let mut running = self.running.lock(cx);
        for alarm in running.iter_mut().filter(|alarm| alarm.deadline <= now) {
            alarm.process.post(shim, cx, None, Info::from_system(Signal::ALRM))?;
            if !alarm.interval.is_zero() {
                alarm.deadline = (alarm.deadline + alarm.interval).max(now + MIN_PAUSE);
            }
        }
        running.retain(|alarm| alarm.deadline > now);
        Ok(running.iter().map(|alarm| alarm.deadline).min().unwrap_or(Instant::NEVER))
    }
}

impl Server {
    /// The load averages over 1, 5 and 15 minutes, in units of [`LOAD_ONE`].
    pub(crate) fn load_averages(&self) -> [u64; 3] {
        self.alarms.loads.each_ref().map(|load| load.load(Relaxed))
    }

    fn sample_load(&self, cx: &Context) {
        let family = self.family(cx);
        let running = family.all().filter(|all| all.status(self, cx).activity == Activity::Running);
        let sample = running.count() as u64 * LOAD_ONE;
        for (load, decay) in self.alarms.loads.iter().zip(LOAD_DECAYS) {
            let sum = load.load(Relaxed) * decay + sample * (LOAD_ONE - decay);
            load.store(sum / LOAD_ONE, Relaxed);
        }
    }

    /// The body of the thread that serves the timers. It returns only with an error.
    pub(crate) fn keep_time(&self, cx: &Context) -> Result<()> {
        let mut next_sample = cx.now() + LOAD_PERIOD;
        loop {
            let now = cx.now();
            if next_sample <= now {
                self.sample_load(cx);
                next_sample = now + LOAD_PERIOD;
            }
            let deadline = self.alarms.expire(self, cx, now)?.min(next_sample);
            match cx.notification_wait(self.alarms.changed, deadline) {
                Ok(()) | Err(Error::TIMEDOUT) => {}
                Err(error) => return Err(error),
            }
        }
    }
}
