//! Address tokens: kernel objects that a service reaches through its own memory.

use crate::{Context, Error, Result, Wire};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Acquire;

/// The most words that one [`Context::object_write`] changes.
pub const MAX_OBJECT_CHANGES: usize = 16;

/// Where a kernel object is mapped in one unit. The object is an array of words, whose meaning is
/// told by the request that granted it. Touching it after its revocation may end the unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct AddressToken(u64);

impl AddressToken {
    /// The object of `words` that starts `first_word` words into the unit's area for objects.
    pub const fn new(first_word: u32, words: u16, is_writable: bool) -> Self {
        Self((is_writable as u64) << 48 | (words as u64) << 32 | first_word as u64)
    }

    /// Where it starts.
    pub const fn first_word(self) -> usize {
        self.0 as u32 as usize
    }

    /// Its length.
    pub const fn words(self) -> usize {
        (self.0 >> 32) as u16 as usize
    }

    /// Whether the unit may store to it.
    pub const fn is_writable(self) -> bool {
        self.0 >> 48 != 0
    }
}

impl Context {
    /// The words of a read-write object. It gives `None` for a read-only one, and on a board that
    /// has address tokens turned off.
    #[inline]
    pub fn object(&self, token: AddressToken) -> Option<&'static [AtomicU64]> {
        self.system().object_words(token).filter(|_| token.is_writable())
    }

    /// One word of an object of either kind. It takes a request only without address tokens.
    #[inline]
    pub fn object_read(&self, token: AddressToken, index: usize) -> Result<u64> {
        match self.system().object_words(token) {
            Some(words) => Ok(words.get(index).ok_or(Error::INVAL)?.load(Acquire)),
            None => self.object_fetch(token, index),
        }
    }

    /// Has the kernel set words of an object, each given as its index and its value. If the kernel
    /// refuses one of them, it changes none and the error is `INVAL`.
    pub fn object_write(&self, token: AddressToken, changes: &[[u64; 2]]) -> Result<()> {
        // SAFETY: words are plain bytes.
        let bytes: &[u8] =
            unsafe { core::slice::from_raw_parts(changes.as_ptr().cast(), size_of_val(changes)) };
        self.object_store(token, bytes.into())
    }
}
