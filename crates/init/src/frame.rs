//! The frames that carry a command's streams and status over one serial line.
//!
//! A frame is a start byte, a kind, a two-byte little-endian length and a payload. Text that
//! something else writes to the console falls between frames, and is told apart from them.

use crate::marker::MARKER_BYTES;
use alloc::vec::Vec;

/// The most that a frame carries.
pub const MAX_PAYLOAD_BYTES: usize = 2000;

/// How many [`Frame::Stdin`] the host may have sent and not yet seen [`Frame::Taken`].
pub const STDIN_WINDOW_FRAMES: usize = 2;

const START: u8 = 0xfe;
const HEADER_BYTES: usize = 4;

// The guest's terminal drops input past 4,095 unread bytes.
const _: () = assert!(
    STDIN_WINDOW_FRAMES * (HEADER_BYTES + MAX_PAYLOAD_BYTES) + HEADER_BYTES + MARKER_BYTES <= 4095
);

/// A message between the host and init.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// From the host: input for the command.
    Stdin(&'a [u8]),
    /// From the host: there is no more input.
    StdinEnd,
    /// From init: one `Stdin` has gone into the command's pipe.
    Taken,
    /// From init: the command's standard output.
    Stdout(&'a [u8]),
    /// From init: the command's standard error.
    Stderr(&'a [u8]),
    /// From init, last of all: the command's exit status.
    Exit(u8),
}

/// What a stream starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoded<'a> {
    /// A whole frame.
    Frame(Frame<'a>),
    /// Bytes that belong to no frame.
    Stray(&'a [u8]),
}

impl<'a> Frame<'a> {
    /// Adds the frame to `stream`. Its payload must be within [`MAX_PAYLOAD_BYTES`].
    pub fn encode(&self, stream: &mut Vec<u8>) {
        let (kind, payload): (u8, &[u8]) = match self {
            Self::Stdin(bytes) => (0, bytes),
            Self::Stdout(bytes) => (1, bytes),
            Self::Stderr(bytes) => (2, bytes),
            Self::StdinEnd => (3, &[]),
            Self::Taken => (4, &[]),
            Self::Exit(status) => (5, core::slice::from_ref(status)),
        };
        assert!(payload.len() <= MAX_PAYLOAD_BYTES);
        let [low, high] = (payload.len() as u16).to_le_bytes();
        stream.extend_from_slice(&[START, kind, low, high]);
        stream.extend_from_slice(payload);
    }

    /// What `stream` starts with and how many bytes that is, or `None` until more has arrived.
    pub fn decode(stream: &'a [u8]) -> Option<(Decoded<'a>, usize)> {
        let stray = |bytes| Some((Decoded::Stray(&stream[..bytes]), bytes));
        if *stream.first()? != START {
            return stray(stream.iter().position(|&byte| byte == START).unwrap_or(stream.len()));
        }
        let (&[_, kind, low, high], rest) = stream.split_first_chunk::<HEADER_BYTES>()?;
        let length = usize::from(u16::from_le_bytes([low, high]));
        let frame = match (kind, length) {
            (0, ..=MAX_PAYLOAD_BYTES) => Self::Stdin(rest.get(..length)?),
            (1, ..=MAX_PAYLOAD_BYTES) => Self::Stdout(rest.get(..length)?),
            (2, ..=MAX_PAYLOAD_BYTES) => Self::Stderr(rest.get(..length)?),
            (3, 0) => Self::StdinEnd,
            (4, 0) => Self::Taken,
            (5, 1) => Self::Exit(*rest.first()?),
            _ => return stray(1),
        };
        Some((Decoded::Frame(frame), HEADER_BYTES + length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    fn frame(kind: usize, payload: &[u8]) -> Frame<'_> {
        use Frame::*;
        let exit = Exit(payload.len() as u8);
        [Stdin(payload), StdinEnd, Taken, Stdout(payload), Stderr(payload), exit][kind]
    }

    fn awkward_byte() -> impl Strategy<Value = u8> {
        prop_oneof![Just(START), 0..6u8, any::<u8>()]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn frames_and_the_text_between_them_come_apart_however_the_stream_is_cut(
            parts in vec((0..6usize, vec(awkward_byte(), 0..300), "[ -~é]{0,5}"), 0..6),
            piece_bytes in 1..50usize,
        ) {
            let mut stream = Vec::new();
            for (kind, payload, text) in &parts {
                frame(*kind, payload).encode(&mut stream);
                stream.extend(text.bytes());
            }
            let mut expected = parts.iter().map(|(kind, payload, _)| frame(*kind, payload));
            let (mut unread, mut strays) = (Vec::new(), Vec::new());
            for piece in stream.chunks(piece_bytes) {
                unread.extend(piece);
                while let Some((decoded, bytes)) = Frame::decode(&unread) {
                    match decoded {
                        Decoded::Frame(frame) => prop_assert_eq!(Some(frame), expected.next()),
                        Decoded::Stray(text) => strays.extend_from_slice(text),
                    }
                    unread.drain(..bytes);
                }
            }
            prop_assert_eq!(expected.next(), None);
            prop_assert_eq!(strays, parts.iter().flat_map(|part| part.2.bytes()).collect::<Vec<_>>());
        }

        #[test]
        fn decoding_accounts_for_every_byte_that_it_takes(stream in vec(awkward_byte(), 0..12)) {
            if let Some((decoded, bytes)) = Frame::decode(&stream) {
                let mut taken = Vec::new();
                match decoded {
                    Decoded::Frame(frame) => frame.encode(&mut taken),
                    Decoded::Stray(stray) => taken.extend(stray),
                }
                prop_assert!(bytes > 0);
                prop_assert_eq!(taken, &stream[..bytes]);
            }
        }
    }
}
