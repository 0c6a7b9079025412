//! What the pager and the kernel share, so that the kernel can resolve a fault without a call.
//!
//! The pager decides in advance. It publishes, for each address space, the ranges that may be paged
//! (a [`VSpace`]), and for each core some frames to do it with (a [`PCache`]). The kernel tells
//! what it has done in the VSpace's log, the OPLog.
//!
//! Each object is an array of plain words, which start as zeros. Either side may find any bits in
//! them: nothing here then panics, waits, or reaches outside the array.

#![no_std]
#![forbid(unsafe_code)]

mod pcache;
mod ring;
mod vspace;

pub use pcache::{PCACHE_WORDS, PCache};
pub use vspace::{Editing, Faulting, Span, VSPACE_WORDS, VSpace};

use core::sync::atomic::{AtomicU64, Ordering};

/// An atomic word, so that a model checker can stand in its own. The methods are [`AtomicU64`]'s.
#[expect(missing_docs, reason = "see `AtomicU64`")]
pub trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn fetch_or(&self, bits: u64, order: Ordering) -> u64;
    fn fetch_and(&self, bits: u64, order: Ordering) -> u64;
}

/// Implements [`Word`] for a type that has the same methods.
#[macro_export]
macro_rules! word {
    ($ty:ty, |$this:ident| $atomic:expr) => {
        $crate::word!(@methods $ty, $this, $atomic,
            load() -> u64; store(value) -> (); fetch_or(bits) -> u64; fetch_and(bits) -> u64;);
    };
    (@methods $ty:ty, $this:ident, $atomic:expr, $($name:ident($($argument:ident)?) -> $result:ty;)*) => {
        impl $crate::Word for $ty {$(
            #[inline]
            fn $name(&self, $($argument: u64,)? order: core::sync::atomic::Ordering) -> $result {
                let $this = self;
                $atomic.$name($($argument,)? order)
            }
        )*}
    };
}

word!(AtomicU64, |this| this);
