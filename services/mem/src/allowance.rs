//! How much of the machine's memory programs may have.
//!
//! They are refused a little before it runs out, so that services' heaps and kernel stacks can
//! still grow, if only to clean up after the program that is killed.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use mortise_service::{Context, Error, Result};

/// The frames that are kept back: this fraction of the machine, within the bounds below.
const RESERVE_DIVISOR: u64 = 32;
const LEAST_RESERVE_FRAMES: u64 = 256;
const MOST_RESERVE_FRAMES: u64 = 4096;

/// More frames than one request takes: a fault's pages, and the tables that lead to them.
const FRAMES_PER_REQUEST: u64 = 16;
/// Others take frames too, so a count is not trusted for longer than this.
const MOST_REQUESTS_PER_COUNT: u64 = 64;

/// Admits requests that take frames, asking the kernel for its count only now and then.
pub struct Allowance {
    total_frames: u64,
    reserve_frames: u64,
    /// Requests that may go ahead before the next count.
    credit: AtomicU64,
}

impl Allowance {
    pub fn new(cx: &Context) -> Self {
        let total_frames = cx.frame_counts().total;
        let reserve_frames =
            (total_frames / RESERVE_DIVISOR).clamp(LEAST_RESERVE_FRAMES, MOST_RESERVE_FRAMES);
        Self { total_frames, reserve_frames, credit: AtomicU64::new(0) }
    }

    /// Lets a request take a few frames, or fails with `NOMEM`.
    pub fn admit(&self, cx: &Context) -> Result<()> {
        if self.credit.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
            let free = cx.frame_counts().free;
            let spare = free.checked_sub(self.reserve_frames).ok_or(Error::NOMEM)?;
            self.credit.store((spare / FRAMES_PER_REQUEST).min(MOST_REQUESTS_PER_COUNT), Relaxed);
        }
        Ok(())
    }

    /// Refuses a promise of memory that could never be kept, as Linux does by default.
    pub fn promise(&self, pages: u64) -> Result<()> {
        if pages <= self.total_frames { Ok(()) } else { Err(Error::NOMEM) }
    }
}
