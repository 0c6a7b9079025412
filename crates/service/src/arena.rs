//! Memory that a driver shares with its devices.

use crate::{Context, Result, Sink, Source};
use core::sync::atomic::AtomicU32;
use mortise_abi::call::origin;

/// A unit's one run of physically contiguous memory. It is set aside for good, so a device that is
/// still writing to it can harm no other unit, and each instance finds what the last one left.
#[derive(Clone, Copy)]
pub struct Arena {
    words: &'static [AtomicU32],
    physical: u64,
}

impl Arena {
    /// Maps it. `bytes` is a whole number of pages and the same in every instance, or the error is
    /// `INVAL`. It needs the `frames` grant, and fails with `NOMEM` once memory has been broken up,
    /// so ask for it in the first start.
    pub fn map(cx: &Context, bytes: usize) -> Result<Self> {
        let (address, physical) = cx.arena_map(bytes)?;
        // SAFETY: the kernel has mapped it for the rest of this instance, apart from the heap.
        let words = unsafe { core::slice::from_raw_parts(address as *const AtomicU32, bytes / 4) };
        Ok(Self { words, physical })
    }

    /// Its contents.
    pub fn words(self) -> &'static [AtomicU32] {
        self.words
    }

    /// Where a device sees its first byte.
    pub fn physical(self) -> u64 {
        self.physical
    }

    /// All of it, to copy from.
    pub fn source(self) -> Source<'static> {
        Source::new(origin::OWN, self.words.as_ptr() as u64, size_of_val(self.words))
    }

    /// All of it, to copy to.
    pub fn sink(self) -> Sink<'static> {
        Sink::new(origin::OWN, self.words.as_ptr() as u64, size_of_val(self.words))
    }
}
