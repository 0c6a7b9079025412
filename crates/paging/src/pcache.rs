//! The frames that one core may page with.

use crate::Word;
use crate::ring::{HEAD_WORDS, Ring};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_service::system::Frame;

const SLOTS: u64 = 256;

/// Set once the kernel has found the ring empty, so that a core which takes no faults has no frames.
const WANTED: usize = HEAD_WORDS + SLOTS as usize;

/// The size of a [`PCache`].
pub const PCACHE_WORDS: usize = WANTED + 1;

/// A ring of blank frames. One thread of the pager fills it at a time, and its core empties it.
pub struct PCache<'a, W = AtomicU64>(pub &'a [W; PCACHE_WORDS]);

impl<W: Word> PCache<'_, W> {
    /// The most frames that it holds.
    pub const CAPACITY: usize = SLOTS as usize;

    #[inline]
    fn ring(&self) -> Ring<'_, W, SLOTS> {
        Ring(self.0)
    }

    /// For the pager: how many frames it holds, unless its core has never asked for one.
    #[inline]
    pub fn level(&self) -> Option<usize> {
        (self.0[WANTED].load(Relaxed) != 0).then(|| self.ring().len() as usize)
    }

    /// For the pager: adds `frames`, for which its level has left room.
    #[inline]
    pub fn stock(&self, frames: &[Frame]) {
        self.ring().extend(frames.iter().map(|frame| frame.bits()));
    }

    /// For the kernel: removes what should be a frame.
    #[inline]
    pub fn take(&self) -> Option<Frame> {
        let mut frame = None;
        if self.ring().consume(1, |word| frame = Some(Frame::from_bits(word))) == 0 {
            self.0[WANTED].store(1, Relaxed);
        }
        frame
    }
}
