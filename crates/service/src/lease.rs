//! Ranges of memory to copy from and to: a service's own, its caller's, or a frame's.
//!
//! A range of a program's memory may have pages that are not present. A copy stops short at the
//! first of them. The service commits what was copied and reports that count, or `FAULT` if it is
//! zero; the shim then faults the page in and calls again for the rest.

use crate::PAGE_BYTES;
use crate::system::Frame;
use core::marker::PhantomData;
use core::sync::atomic::AtomicU32;
use mortise_abi::call::{Descriptor, origin, usage};

/// Memory that may be read. As an argument of a call, it is lent until the call returns.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a>(Descriptor, PhantomData<&'a [u8]>);

/// Memory that may be written. As an argument of a call, it is lent until the call returns.
#[derive(Debug)]
pub struct Sink<'a>(Descriptor, PhantomData<&'a mut [u8]>);

macro_rules! range {
    ($name:ident, $usage:path) => {
        impl $name<'_> {
            /// The caller vouches for the range, if it is in the unit's own memory.
            #[inline]
            pub(crate) fn new(origin: u32, address: u64, length: usize) -> Self {
                Self(
                    Descriptor { usage: $usage, origin, address, length: length as u64 },
                    PhantomData,
                )
            }

            /// The whole of a frame that this service holds.
            #[inline]
            pub fn frame(frame: Frame) -> Self {
                Self::new(origin::FRAME, u64::from(frame.number()) * PAGE_BYTES as u64, PAGE_BYTES)
            }

            /// Memory of the current thread's program. Only the shim has the authority.
            #[inline]
            pub fn program(address: u64, length: usize) -> Self {
                Self::new(origin::PROGRAM, address, length)
            }

            /// The number of bytes.
            #[inline]
            pub fn len(&self) -> usize {
                self.0.length as usize
            }

            /// Whether there are none.
            #[inline]
            pub fn is_empty(&self) -> bool {
                self.0.length == 0
            }

            /// What follows the first `count` bytes, which may be nothing.
            #[inline]
            #[must_use]
            pub fn skip(self, count: usize) -> Self {
                let count = count.min(self.len());
                Self::new(
                    self.0.origin,
                    self.0.address.wrapping_add(count as u64),
                    self.len() - count,
                )
            }

            /// At most the first `count` bytes.
            #[inline]
            #[must_use]
            pub fn take(self, count: usize) -> Self {
                Self::new(self.0.origin, self.0.address, count.min(self.len()))
            }

            /// The range, as the kernel sees it.
            #[inline]
            pub fn descriptor(&self) -> Descriptor {
                self.0
            }
        }
    };
}

range!(Source, usage::READ);
range!(Sink, usage::WRITE);

impl Sink<'_> {
    /// The same range for a shorter time, so that it can be used again afterwards.
    #[inline]
    pub fn reborrow(&mut self) -> Sink<'_> {
        Sink(self.0, PhantomData)
    }
}

impl<'a> From<&'a [u8]> for Source<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self::new(origin::OWN, bytes.as_ptr().expose_provenance() as u64, bytes.len())
    }
}

impl<'a> From<&'a mut [u8]> for Sink<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self::new(origin::OWN, bytes.as_mut_ptr().expose_provenance() as u64, bytes.len())
    }
}

impl<'a> Source<'a> {
    /// A lock's word, for the kernel to compare.
    pub(crate) fn word(word: &'a AtomicU32) -> Self {
        Self::new(origin::OWN, word.as_ptr().expose_provenance() as u64, size_of::<u32>())
    }
}
