//! How much of something a volume holds, and may hold.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_service::{Error, Result};

/// A count with a limit. As in Linux's tmpfs, a limit of zero is none.
#[derive(Default)]
pub struct Quota {
    used: AtomicU64,
    limit: AtomicU64,
}

impl Quota {
    /// Counts one more, or fails with `NOSPC`.
    pub fn take(&self) -> Result<()> {
        let limit = self.limit();
        let next = |used| (limit == 0 || used < limit).then_some(used + 1);
        self.used.try_update(Relaxed, Relaxed, next).map(drop).map_err(|_| Error::NOSPC)
    }

    /// Counts one more that exists already, whatever the limit.
    pub fn adopt(&self) {
        self.used.fetch_add(1, Relaxed);
    }

    pub fn give_back(&self) {
        self.used.fetch_sub(1, Relaxed);
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub fn free(&self) -> u64 {
        self.limit().saturating_sub(self.used.load(Relaxed))
    }

    /// Whether what is in use is within `limit`.
    pub fn fits(&self, limit: u64) -> bool {
        limit == 0 || self.used.load(Relaxed) <= limit
    }

    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
    }
}
