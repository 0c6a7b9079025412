//! When the service next has a timer to run, and how its threads are woken.

use crate::Call;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;
use mortise_service::system::{Capability, Notification};
use mortise_service::{Context, Error, Instant, Result};

/// The notification on which a thread sleeps.
pub struct Bell(AtomicU64);

impl Bell {
    pub fn new(Notification(Capability(bell)): Notification) -> Self {
        Self(bell.into())
    }

    /// Changes the notification, and gives up the old one.
    pub fn replace(&self, cx: &Context, Notification(Capability(bell)): Notification) {
        // A driver may have named one that is none.
        let _ = cx.revoke(Capability(self.0.swap(bell, SeqCst)));
    }

    fn notification(&self) -> Notification {
        Notification(Capability(self.0.load(SeqCst)))
    }

    /// Sleeps until `deadline` or a signal. It fails if the notification has been revoked.
    pub fn sleep(&self, cx: &Context, deadline: Instant) -> Result<()> {
        match cx.notification_wait(self.notification(), deadline) {
            Err(Error::TIMEDOUT) => Ok(()),
            outcome => outcome,
        }
    }
}

pub struct Alarm {
    /// Where the timers' thread sleeps if no driver has links.
    pub bell: Bell,
    /// No timer is due earlier.
    due: AtomicU64,
}

impl Alarm {
    pub fn new(cx: &Context) -> Result<Self> {
        Ok(Self { bell: Bell::new(cx.notification_new()?), due: Instant::NEVER.0.into() })
    }

    pub fn due(&self) -> Instant {
        Instant(self.due.load(SeqCst))
    }

    /// Has the timers run at `deadline`, or before. It wakes their thread only if that is sooner
    /// than it meant to.
    pub fn set(&self, call: &Call, deadline: Instant) {
        if deadline.0 < self.due.fetch_min(deadline.0, SeqCst) {
            let bell = call.net.drivers.first().map_or(&self.bell, |first| &first.bell);
            // If the driver has died, the thread is awake already.
            let _ = call.cx.notification_signal(bell.notification());
        }
    }

    /// The same for the timers' thread itself, which needs no waking.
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
}
