//! When the service's thread next has a timer to run.

use crate::Call;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;
use mortise_service::system::{Capability, Notification};
use mortise_service::{Context, Error, Instant, Result};

pub struct Alarm {
    /// The notification on which the thread sleeps.
    bell: AtomicU64,
    /// No timer is due earlier.
    due: AtomicU64,
}

impl Alarm {
    pub fn new(Notification(Capability(bell)): Notification) -> Self {
        Self { bell: bell.into(), due: Instant::NEVER.0.into() }
    }

    /// Changes the notification, and gives up the old one.
    pub fn ring_through(&self, cx: &Context, Notification(Capability(bell)): Notification) {
        // A driver may have named one that is none.
        let _ = cx.revoke(Capability(self.bell.swap(bell, SeqCst)));
    }

    fn bell(&self) -> Notification {
        Notification(Capability(self.bell.load(SeqCst)))
    }

    pub fn due(&self) -> Instant {
        Instant(self.due.load(SeqCst))
    }

    /// Has the timers run at `deadline`, or before. It wakes the thread only if that is sooner
    /// than it meant to.
    pub fn set(&self, cx: &Context, deadline: Instant) {
        if deadline.0 < self.due.fetch_min(deadline.0, SeqCst) {
            // If the driver has died, the thread is awake already.
            let _ = cx.notification_signal(self.bell());
        }
    }

    /// The same for the thread itself, which needs no waking.
    pub fn keep(&self, deadline: Instant) {
        self.due.fetch_min(deadline.0, SeqCst);
    }

    /// Whether it is time. If so, every kind of timer must then `keep` its next deadline.
    pub fn take_due(&self, call: &Call) -> bool {
        let is_due = self.due() != Instant::NEVER && self.due() <= call.now();
        if is_due {
            self.due.store(Instant::NEVER.0, SeqCst);
        }
        is_due
    }

    /// Sleeps until `deadline` or a signal. It fails if the notification has been revoked.
    pub fn sleep(&self, cx: &Context, deadline: Instant) -> Result<()> {
        match cx.notification_wait(self.bell(), deadline) {
            Err(Error::TIMEDOUT) => Ok(()),
            outcome => outcome,
        }
    }
}
