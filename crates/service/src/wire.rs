//! Values that travel in a call, as whole words.

use crate::{Error, Handle};
use core::fmt;
use core::net::{IpAddr, Ipv4Addr};
use core::time::Duration;

/// A value that can cross a protection boundary. Derive it for structs and enums, and use
/// [`wire_flags!`](crate::wire_flags) for `bitflags` types.
pub trait Wire: Sized {
    /// How many words it takes.
    const WORDS: usize;

    /// Stores the value in `words`, which are [`Wire::WORDS`] zeros.
    fn put(&self, words: &mut [u64]);

    /// Reads [`Wire::WORDS`] words from a peer, which need not hold a valid value.
    fn take(words: &[u64]) -> Option<Self>;

    /// Shows `visit` each handle in the value. A type that holds one must not leave this out:
    /// it is how native programs are kept from each other's objects.
    #[inline]
    fn handles(&self, _visit: &mut dyn FnMut(Handle)) {}
}

/// Implements [`Wire`] for a type that fits one word.
macro_rules! one_word {
    ($($ty:ty: |$value:ident| $put:expr, |$word:ident| $take:expr;)*) => {$(
        impl Wire for $ty {
            const WORDS: usize = 1;

            #[inline]
            fn put(&self, words: &mut [u64]) {
                let $value = *self;
                words[0] = $put;
            }

            #[inline]
            fn take(words: &[u64]) -> Option<Self> {
                let $word = words[0];
                $take
            }
        }
    )*};
}

one_word! {
    u8: |value| value.into(), |word| word.try_into().ok();
    u16: |value| value.into(), |word| word.try_into().ok();
    u32: |value| value.into(), |word| word.try_into().ok();
    u64: |value| value, |word| Some(word);
    usize: |value| value as u64, |word| word.try_into().ok();
    i8: |value| value as u64, |word| word.cast_signed().try_into().ok();
    i16: |value| value as u64, |word| word.cast_signed().try_into().ok();
    i32: |value| value as u64, |word| word.cast_signed().try_into().ok();
    i64: |value| value as u64, |word| Some(word.cast_signed());
    bool: |value| value.into(), |word| (word < 2).then_some(word == 1);
    Error: |value| Error::to_status(Err(value)).into(), |word| Error::from_status(word.try_into().ok()?).err();
    Ipv4Addr: |value| value.to_bits().into(), |word| word.try_into().ok().map(Ipv4Addr::from_bits);
    Duration: |value| value.as_nanos().try_into().unwrap_or(u64::MAX), |word| Some(Duration::from_nanos(word));
}

/// Implements [`Wire`] for `bitflags` types. Unknown bits are kept.
#[macro_export]
macro_rules! wire_flags {
    ($($ty:ty),+) => {$(
        impl $crate::Wire for $ty {
            const WORDS: usize = 1;

            #[inline]
            fn put(&self, words: &mut [u64]) {
                $crate::Wire::put(&self.bits(), words);
            }

            #[inline]
            fn take(words: &[u64]) -> Option<Self> {
                $crate::Wire::take(words).map(Self::from_bits_retain)
            }
        }
    )+};
}

impl Wire for () {
    const WORDS: usize = 0;

    #[inline]
    fn put(&self, _: &mut [u64]) {}

    #[inline]
    fn take(_: &[u64]) -> Option<Self> {
        Some(())
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    const WORDS: usize = A::WORDS + B::WORDS;

    #[inline]
    fn put(&self, words: &mut [u64]) {
        self.0.put(&mut words[..A::WORDS]);
        self.1.put(&mut words[A::WORDS..]);
    }

    #[inline]
    fn take(words: &[u64]) -> Option<Self> {
        A::take(&words[..A::WORDS]).zip(B::take(&words[A::WORDS..]))
    }

    fn handles(&self, visit: &mut dyn FnMut(Handle)) {
        self.0.handles(visit);
        self.1.handles(visit);
    }
}

impl<T: Wire> Wire for Option<T> {
    const WORDS: usize = 1 + T::WORDS;

    #[inline]
    fn put(&self, words: &mut [u64]) {
        if let Some(value) = self {
            words[0] = 1;
            value.put(&mut words[1..]);
        }
    }

    #[inline]
    fn take(words: &[u64]) -> Option<Self> {
        if bool::take(words)? { T::take(&words[1..]).map(Some) } else { Some(None) }
    }

    fn handles(&self, visit: &mut dyn FnMut(Handle)) {
        self.iter().for_each(|value| value.handles(visit));
    }
}

impl<const N: usize> Wire for [u8; N] {
    const WORDS: usize = N.div_ceil(8);

    #[inline]
    fn put(&self, words: &mut [u64]) {
        for (word, chunk) in words.iter_mut().zip(self.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..chunk.len()].copy_from_slice(chunk);
            *word = u64::from_le_bytes(bytes);
        }
    }

    #[inline]
    fn take(words: &[u64]) -> Option<Self> {
        let mut bytes = [0; N];
        for (chunk, word) in bytes.chunks_mut(8).zip(words) {
            chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]);
        }
        Some(bytes)
    }
}

impl Wire for IpAddr {
    const WORDS: usize = <(bool, [u8; 16])>::WORDS;

    fn put(&self, words: &mut [u64]) {
        match self {
            Self::V4(address) => (true, address.to_ipv6_mapped().octets()).put(words),
            Self::V6(address) => (false, address.octets()).put(words),
        }
    }

    fn take(words: &[u64]) -> Option<Self> {
        let (is_v4, octets) = <(bool, [u8; 16])>::take(words)?;
        let address = Self::from(octets);
        Some(if is_v4 { address.to_canonical() } else { address })
    }
}

/// Up to `N` bytes of text, held inline. What does not fit is cut off, also by `write!`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Short<const N: usize> {
    length: usize,
    bytes: [u8; N],
}

impl<const N: usize> Short<N> {
    /// No text.
    pub const EMPTY: Self = Self { length: 0, bytes: [0; N] };

    /// The first `N` bytes of `text`.
    pub fn new(text: &[u8]) -> Self {
        let mut short = Self::default();
        short.append(text);
        short
    }

    /// Appends as much of `text` as fits.
    pub fn append(&mut self, text: &[u8]) {
        let count = text.len().min(N - self.length);
        self.bytes[self.length..][..count].copy_from_slice(&text[..count]);
        self.length += count;
    }
}

impl<const N: usize> Default for Short<N> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<const N: usize> core::ops::Deref for Short<N> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl<const N: usize> fmt::Write for Short<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.append(text.as_bytes());
        Ok(())
    }
}

/// Shows the text up to its first byte that is not UTF-8.
impl<const N: usize> fmt::Display for Short<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.utf8_chunks().next().map_or("", |chunk| chunk.valid()))
    }
}

impl<const N: usize> fmt::Debug for Short<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}

impl<const N: usize> Wire for Short<N> {
    const WORDS: usize = <(usize, [u8; N])>::WORDS;

    fn put(&self, words: &mut [u64]) {
        (self.length, self.bytes).put(words);
    }

    fn take(words: &[u64]) -> Option<Self> {
        let (length, bytes) = <(usize, [u8; N])>::take(words)?;
        bytes.get(..length).map(Self::new)
    }
}
