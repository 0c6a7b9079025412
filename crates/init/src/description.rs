//! The file that tells init what to run.

use crate::Marker;
use alloc::vec::Vec;
use core::ffi::CStr;
use serde::{Deserialize, Serialize};

/// What to run, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description<'a> {
    /// The program, which is looked up in `PATH`, and its arguments.
    #[serde(borrow)]
    pub arguments: Words<'a>,
    /// Its variables, each `NAME=VALUE`.
    #[serde(borrow)]
    pub environment: Words<'a>,
    /// What its standard streams are.
    pub mode: Mode,
    /// Whether the root has files in `/tmp`, which a mount would hide.
    pub keep_tmp: bool,
}

/// How a command is connected to the console.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// Through three pipes, which init relays in frames.
    Pipes(Marker),
    /// Directly, as its controlling terminal.
    Terminal(Marker, Window),
    /// Directly, with a person at the other end: init itself says nothing.
    Standalone,
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

impl Window {
    /// What to assume when nobody knows.
    pub const CLASSIC: Self = Self { rows: 24, columns: 80 };
}

/// Strings laid end to end, each followed by a zero byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Words<'a>(pub &'a [u8]);

impl<'a> Words<'a> {
    /// Lays out words that hold no zero byte.
    pub fn join<'w>(words: impl IntoIterator<Item = &'w [u8]>) -> Vec<u8> {
        words.into_iter().flat_map(|word| word.iter().copied().chain([0])).collect()
    }

    /// The words.
    pub fn split(self) -> Vec<&'a CStr> {
        let words = self.0.split_inclusive(|&byte| byte == 0);
        words.filter_map(|word| CStr::from_bytes_with_nul(word).ok()).collect()
    }
}

impl<'a> Description<'a> {
    /// Where it is in the root.
    pub const PATH: &'static CStr = c"/etc/init.run";

    /// The contents of the file.
    pub fn encode(&self) -> postcard::Result<Vec<u8>> {
        postcard::to_allocvec(self)
    }

    /// Reads the contents of the file.
    pub fn decode(bytes: &'a [u8]) -> postcard::Result<Self> {
        postcard::from_bytes(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn arguments_arrive_byte_for_byte(words in vec(vec(1..=255u8, 0..8), 0..8)) {
            let joined = Words::join(words.iter().map(Vec::as_slice));
            let (arguments, environment) = (Words(&joined), Words(b""));
            let sent = Description { arguments, environment, mode: Mode::Standalone, keep_tmp: false };
            let file = sent.encode().unwrap();
            let received = Description::decode(&file).unwrap().arguments.split();
            prop_assert_eq!(received.iter().map(|word| word.to_bytes()).collect::<Vec<_>>(), words);
        }
    }
}
