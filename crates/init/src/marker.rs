//! A string that stands out in whatever else a console carries.

use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// Never part of UTF-8, so a scanner holds no text back; and only first in a marker, so a failed
/// match can start afresh.
const FIRST_BYTE: u8 = 0xff;
pub(crate) const MARKER_BYTES: usize = 17;

/// A run's marker, made from a random number. A description holds only the number, so printing
/// that file does not end the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker(pub u64);

impl Marker {
    /// What is sent. No terminal mode that init uses changes these bytes.
    pub fn bytes(self) -> [u8; MARKER_BYTES] {
        core::array::from_fn(|index| match index.checked_sub(1) {
            None => FIRST_BYTE,
            Some(digit) => b'a' + (self.0 >> (4 * digit) & 0xf) as u8,
        })
    }
}

/// Finds a marker in a stream that arrives in pieces.
#[derive(Debug)]
pub struct Scanner {
    marker: [u8; MARKER_BYTES],
    matched: usize,
}

impl Scanner {
    /// A scanner at the start of a stream.
    pub fn new(marker: Marker) -> Self {
        Self { marker: marker.bytes(), matched: 0 }
    }

    /// Adds to `before` what is now known to precede the marker. If the marker ends in `piece`,
    /// returns what follows it, and is ready to look for the next.
    pub fn scan<'a>(&mut self, mut piece: &'a [u8], before: &mut Vec<u8>) -> Option<&'a [u8]> {
        while let Some(&byte) = piece.split_off_first() {
            if byte != self.marker[self.matched] {
                before.extend_from_slice(&self.marker[..self.matched]);
                self.matched = 0;
            }
            if byte == self.marker[self.matched] {
                self.matched += 1;
            } else {
                before.push(byte);
            }
            if self.matched == MARKER_BYTES {
                self.matched = 0;
                return Some(piece);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_marker_is_found_after_false_starts_however_the_stream_is_cut(
            marker in any::<u64>().prop_map(Marker),
            false_starts in vec((0..MARKER_BYTES, vec(0x80..=0xffu8, 0..3)), 0..6),
            after in vec(any::<u8>(), 0..20),
            piece_bytes in 1..40usize,
        ) {
            let bytes = marker.bytes();
            let starts = false_starts.iter().flat_map(|(length, rest)| [&bytes[..*length], rest]);
            let expected = starts.collect::<Vec<_>>().concat();
            let stream = [&expected[..], &bytes, &after].concat();

            let (mut scanner, mut before) = (Scanner::new(marker), Vec::new());
            let mut pieces = stream.chunks(piece_bytes);
            let rest = pieces.find_map(|piece| scanner.scan(piece, &mut before)).unwrap();
            prop_assert_eq!(before, expected);
            prop_assert_eq!(rest.iter().chain(pieces.flatten()).copied().collect::<Vec<_>>(), after);
        }
    }
}
