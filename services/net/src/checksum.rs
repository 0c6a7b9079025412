//! The Internet checksum (RFC 1071), eight bytes at a time. smoltcp's takes two, and no link of
//! QEMU's does the work for us.

use core::net::IpAddr;
use smoltcp::wire::IpProtocol;
use zerocopy::FromBytes;

/// A one's complement sum, of words in the machine's byte order.
#[derive(Clone, Copy, Default)]
pub struct Sum(u64);

impl Sum {
    /// That of the header which TCP, UDP and ICMPv6 imagine before their own.
    pub fn pseudo_header(source: IpAddr, target: IpAddr, protocol: IpProtocol) -> Self {
        let add = |sum: Self, address| match address {
            IpAddr::V4(address) => sum.word(u32::from_ne_bytes(address.octets()).into()),
            IpAddr::V6(address) => sum.bytes(&address.octets()),
        };
        add(add(Self::default(), source), target).number(u8::from(protocol).into())
    }

    /// That of a header of IPv4, which is whole words of 32 bits and seldom more than five.
    #[inline]
    pub fn of_header(header: &[u8]) -> Self {
        let add = |sum, word: &[u8; 4]| sum + u64::from(u32::from_ne_bytes(*word));
        match <&[[u8; 4]; 5]>::try_from(header.as_chunks().0) {
            Ok(words) => Self(words.iter().fold(0, add)),
            Err(_) => Self::default().bytes(header),
        }
    }

    /// Adds a 16-bit number, such as a length.
    pub fn number(self, number: usize) -> Self {
        self.word((number as u16).to_be().into())
    }

    /// Adds `bytes`, which start at an even offset. On AArch64 the compiler loads a word a byte at
    /// a time unless it is aligned, so the bulk is taken from where it is.
    pub fn bytes(self, bytes: &[u8]) -> Self {
        let (head, rest) = bytes.split_at(bytes.as_ptr().align_offset(8).min(bytes.len()));
        let (words, tail) = <[u64]>::ref_from_prefix(rest).unwrap_or((&[], rest));
        let (blocks, words) = words.as_chunks::<16>();
        let sum = blocks.iter().fold(Self::default(), |sum, block| sum.block(block));
        let Self(sum) = words.iter().fold(sum, |sum, &word| sum.word(word)).few(tail);
        // After an odd head, each byte has been added in the other half of its pair.
        self.few(head).word(sum.rotate_left(8 * head.len() as u32))
    }

    /// Adds less than a word.
    fn few(self, bytes: &[u8]) -> Self {
        let (halves, odd) = bytes.as_chunks::<2>();
        let odd = odd.first().map_or(0, |&byte| u16::from_ne_bytes([byte, 0]));
        self.word(
            halves.iter().fold(odd.into(), |sum, &half| sum + u64::from(u16::from_ne_bytes(half))),
        )
    }

    /// One chain of additions with carry.
    #[inline(always)]
    fn block<const N: usize>(self, words: &[u64; N]) -> Self {
        let (sum, carry) =
            words.iter().fold((self.0, false), |(sum, carry), &word| sum.carrying_add(word, carry));
        Self(sum).word(carry.into())
    }

    #[inline(always)]
    fn word(self, word: u64) -> Self {
        let (sum, carry) = self.0.overflowing_add(word);
        Self(sum + u64::from(carry))
    }

    /// The sum in 16 bits, as a header's field takes it.
    pub fn folded(self) -> u16 {
        let half = (self.0.wrapping_add(self.0.rotate_left(32)) >> 32) as u32;
        u16::from_be((half.wrapping_add(half.rotate_left(16)) >> 16) as u16)
    }

    /// The checksum of what was added with zero in its place.
    pub fn checksum(self) -> u16 {
        !self.folded()
    }

    /// Whether what was added includes its right checksum.
    pub fn is_right(self) -> bool {
        self.checksum() == 0
    }
}

#[cfg(test)]
mod tests {
    use super::Sum;

    #[test]
    fn it_agrees_with_smoltcp_at_every_length_and_alignment() {
        let (mut random, mut noise) = (fastrand::Rng::with_seed(1), [0; 600]);
        random.fill(&mut noise);
        for bytes in [noise, [0xff; 600], [0; 600]] {
            let ranges = (0..8).flat_map(|start| (start..bytes.len()).map(move |end| start..end));
            for bytes in ranges.map(|range| &bytes[range]) {
                assert_eq!(
                    Sum::default().bytes(bytes).folded(),
                    smoltcp::wire::checksum::data(bytes)
                );
            }
        }
    }
}
