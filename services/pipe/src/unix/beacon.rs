//! A socket's published readiness.
//!
//! Whether a socket can send depends on another's queue, so its token has a lock of its own, which
//! may be taken under that of any socket.

use mortise_fallible::{Arc, Vec};
use mortise_service::{Context, Mutex, Readiness, Result, Token};

pub struct Beacon {
    pub token: Token,
    /// `None` once the token has been given back.
    published: Mutex<Option<Readiness>>,
}

impl Beacon {
    pub fn new(cx: &Context) -> Result<Arc<Self>> {
        let token = cx.token_new()?;
        let beacon = Arc::new(Self { token, published: Mutex::new(Some(Readiness::empty())) });
        Ok(beacon.inspect_err(|_| cx.token_free(token))?)
    }

    /// Sets the bits in `mask` to `value`. It wakes nobody if they are so already, or a refused
    /// caller would never get to sleep.
    pub fn update(&self, cx: &Context, mask: Readiness, value: Readiness) {
        if let Some(published) = &mut *self.published.lock(cx)
            && *published & mask != value
        {
            *published = published.difference(mask) | value;
            cx.publish(self.token, *published);
        }
    }

    /// Sets `bits`, and wakes the waiters in any case.
    pub fn announce(&self, cx: &Context, bits: Readiness) {
        if let Some(published) = &mut *self.published.lock(cx) {
            *published |= bits;
            cx.publish(self.token, *published);
        }
    }

    pub fn extinguish(&self, cx: &Context) {
        if self.published.lock(cx).take().is_some() {
            cx.token_free(self.token);
        }
    }
}

/// The sockets that wait for room in one queue, each with the load at which it is to go on.
#[derive(Default)]
pub struct Waiters(Vec<(Arc<Beacon>, usize)>);

impl Waiters {
    pub fn add(&mut self, beacon: &Arc<Beacon>, load: usize) -> Result<()> {
        // A beacon that nobody else holds is that of a closed socket.
        self.0.retain(|(other, _)| !Arc::ptr_eq(other, beacon) && !Arc::is_unique(other));
        Ok(self.0.push((beacon.clone(), load))?)
    }

    /// Wakes those for whom `load` is low enough.
    pub fn wake(&mut self, cx: &Context, load: usize) {
        self.0.retain(|(beacon, awaited)| {
            if load <= *awaited {
                beacon.announce(cx, Readiness::WRITABLE);
            }
            load > *awaited
        });
    }
}
