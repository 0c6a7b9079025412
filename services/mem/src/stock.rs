//! The blank frames that the kernel pages with, in a PCache for each core.

use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use mortise_fallible::Vec;
use mortise_paging::{PCACHE_WORDS, PCache};
use mortise_service::system::Frame;
use mortise_service::{Context, Error, Result};
use zerocopy::IntoBytes;

/// A PCache holds at most this fraction of the machine, since no other core can use its frames.
const DIVISOR: u64 = 512;

pub struct Stock {
    /// Whoever raises a flag is the one producer. There are none on a board without kernel paging.
    caches: Vec<(&'static [AtomicU64; PCACHE_WORDS], AtomicBool)>,
    /// How many frames a full one has.
    level: usize,
}

impl Stock {
    pub fn new(cx: &Context, total_frames: u64) -> Result<Self> {
        let mut caches = Vec::new();
        loop {
            let token = match cx.pcache_new(caches.len()) {
                Err(Error::NOENT | Error::OPNOTSUPP) => break,
                token => token?,
            };
            let words = cx.object(token).and_then(<[_]>::first_chunk).ok_or(Error::INVAL)?;
            caches.push((words, AtomicBool::new(false)))?;
        }
        Ok(Self { caches, level: <PCache>::CAPACITY.min((total_frames / DIVISOR) as usize) })
    }

    /// Whether the board has kernel paging.
    pub fn is_in_use(&self) -> bool {
        !self.caches.is_empty()
    }

    /// The most frames that it keeps from other uses.
    pub fn most_frames(&self) -> u64 {
        (self.caches.len() * self.level) as u64
    }

    /// Fills up each PCache that is half empty, as far as there are frames, unless another thread is at it.
    pub fn refill(&self, cx: &Context) {
        for (words, is_filling) in self.caches.iter() {
            let cache = PCache(words);
            let lacking =
                || Some(self.level - cache.level().filter(|&left| left <= self.level / 2)?);
            if lacking().is_some() && !is_filling.swap(true, Acquire) {
                let mut names = [Frame::NONE; <PCache>::CAPACITY];
                let names = &mut names[..lacking().unwrap_or(0)];
                let count = cx.frames_blank(names.as_mut_bytes().into()).unwrap_or(0);
                cache.stock(&names[..count]);
                is_filling.store(false, Release);
            }
        }
    }
}
