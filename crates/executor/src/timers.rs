//! Tasks that wait for a time.

use crate::queue;
use alloc::collections::BTreeMap;
use core::future::poll_fn;
use core::pin::pin;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};
use core::task::{Poll, Waker};
use core::time::Duration;
use mortise_posix::direct::{Lock, now};
use mortise_service::{Error, Instant, Result};

/// By deadline, and then by a serial number.
static TIMERS: Lock<BTreeMap<(Instant, u64), Waker>> = Lock::new(BTreeMap::new());
static SERIAL: AtomicU64 = AtomicU64::new(0);
/// No timer is due before this. It changes under the lock.
static EARLIEST: AtomicU64 = AtomicU64::new(Instant::NEVER.0);

struct Timer((Instant, u64));

impl Drop for Timer {
    fn drop(&mut self) {
        let _dropped_without_the_lock = TIMERS.lock().remove(&self.0);
    }
}

pub fn earliest() -> Instant {
    Instant(EARLIEST.load(SeqCst))
}

/// Wakes the tasks whose time has come.
pub fn fire() {
    if earliest() == Instant::NEVER || earliest() > now() {
        return;
    }
    let mut timers = TIMERS.lock();
    let later = timers.split_off(&(now(), u64::MAX));
    EARLIEST.store(later.keys().next().map_or(Instant::NEVER, |key| key.0).0, SeqCst);
    let due = core::mem::replace(&mut *timers, later);
    drop(timers);
    due.into_values().for_each(Waker::wake);
}

/// Waits for at least `time`.
pub async fn sleep(time: Duration) {
    let deadline = now() + time;
    let timer = Timer((deadline, SERIAL.fetch_add(1, SeqCst)));
    poll_fn(|cx| {
        if now() >= deadline {
            return Poll::Ready(());
        }
        let mut timers = TIMERS.lock();
        timers.insert(timer.0, cx.waker().clone());
        if EARLIEST.fetch_min(deadline.0, SeqCst) > deadline.0 {
            queue::ring(1);
        }
        Poll::Pending
    })
    .await;
}

/// Waits for `work`, or after `time` drops it, which cancels its calls, and fails with `TIMEDOUT`.
pub async fn timeout<T>(time: Duration, work: impl Future<Output = T>) -> Result<T> {
    let (mut work, mut alarm) = (pin!(work), pin!(sleep(time)));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Pending => alarm.as_mut().poll(cx).map(|()| Err(Error::TIMEDOUT)),
        done => done.map(Ok),
    })
    .await
}
