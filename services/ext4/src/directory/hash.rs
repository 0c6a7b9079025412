//! The hashes by which an index orders names. They are peculiar to this format.

use crate::superblock::Layout;

#[derive(Clone, Copy)]
enum Function {
    Legacy,
    HalfMd4,
    Tea,
}

#[derive(Clone, Copy)]
pub struct Hasher {
    function: Function,
    /// The format follows the `char` of the machine that made the volume.
    is_unsigned: bool,
    seed: [u32; 4],
}

impl Hasher {
    /// The hasher that an index names by `version`, if it is known.
    pub fn new(layout: &Layout, version: u8) -> Option<Self> {
        let function =
            *[Function::Legacy, Function::HalfMd4, Function::Tea].get(usize::from(version))?;
        let seed = match layout.hash_seed {
            [0, 0, 0, 0] => [0x6745_2301, 0xefcd_ab89, 0x98ba_dcfe, 0x1032_5476],
            seed => seed,
        };
        Some(Self { function, is_unsigned: layout.hash_is_unsigned, seed })
    }

    /// The hash of a name. It is even, since an index has another use for the lowest bit.
    pub fn hash(&self, name: &[u8]) -> u32 {
        let hash = match self.function {
            Function::Legacy => self.legacy(name),
            Function::HalfMd4 => self.absorb(name, half_md4)[1],
            Function::Tea => self.absorb(name, tea)[0],
        };
        (hash & !1).min(u32::MAX - 3)
    }

    fn widen(&self, byte: u8) -> u32 {
        if self.is_unsigned { byte.into() } else { i32::from(byte.cast_signed()).cast_unsigned() }
    }

    fn legacy(&self, name: &[u8]) -> u32 {
        let step = |(current, previous): (u32, u32), &byte| {
            let next = previous.wrapping_add(current ^ self.widen(byte).wrapping_mul(7_152_373));
            (if next >> 31 == 0 { next } else { next - 0x7fff_ffff }, current)
        };
        name.iter().fold((0x12a3_fe2d, 0x37ab_e8f9), step).0 << 1
    }

    /// Mixes a name into the seed, `N` words at a time, padded with the length that remains.
    fn absorb<const N: usize>(
        &self,
        name: &[u8],
        mix: fn([u32; 4], [u32; N]) -> [u32; 4],
    ) -> [u32; 4] {
        (0..name.len()).step_by(4 * N).fold(self.seed, |state, start| {
            let rest = &name[start..];
            let mut words = [u32::from_ne_bytes([rest.len() as u8; 4]); N];
            for (word, bytes) in words.iter_mut().zip(rest.chunks(4)) {
                *word = bytes
                    .iter()
                    .fold(*word, |word, &byte| (word << 8).wrapping_add(self.widen(byte)));
            }
            let mixed = mix(state, words);
            core::array::from_fn(|index| state[index].wrapping_add(mixed[index]))
        })
    }
}

/// MD4's three rounds, each over eight words instead of sixteen.
fn half_md4(mut state: [u32; 4], words: [u32; 8]) -> [u32; 4] {
    let mut round =
        |mix: fn(u32, u32, u32) -> u32, constant: u32, order: [usize; 8], shifts: [u32; 4]| {
            for (step, index) in order.into_iter().enumerate() {
                let [a, b, c, d] = state;
                let sum =
                    a.wrapping_add(mix(b, c, d)).wrapping_add(words[index]).wrapping_add(constant);
                state = [d, sum.rotate_left(shifts[step % 4]), b, c];
            }
        };
    round(|x, y, z| x & y | !x & z, 0, [0, 1, 2, 3, 4, 5, 6, 7], [3, 7, 11, 19]);
    round(|x, y, z| x & y | (x | y) & z, 0x5a82_7999, [1, 3, 5, 7, 0, 2, 4, 6], [3, 5, 9, 13]);
    round(|x, y, z| x ^ y ^ z, 0x6ed9_eba1, [3, 7, 2, 6, 1, 5, 0, 4], [3, 9, 11, 15]);
    state
}

/// Sixteen cycles of the Tiny Encryption Algorithm on half of the state, with the name as its key.
fn tea([mut left, mut right, ..]: [u32; 4], key: [u32; 4]) -> [u32; 4] {
    for cycle in 1..=16u32 {
        let sum = cycle.wrapping_mul(0x9e37_79b9);
        let mix = |half: u32, low: u32, high: u32| {
            (half << 4).wrapping_add(low) ^ half.wrapping_add(sum) ^ (half >> 5).wrapping_add(high)
        };
        left = left.wrapping_add(mix(right, key[0], key[1]));
        right = right.wrapping_add(mix(left, key[2], key[3]));
    }
    [left, right, 0, 0]
}
