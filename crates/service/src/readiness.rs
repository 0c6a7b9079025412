//! Readiness tokens: how a service that never waits lets the shim wait for it.
//!
//! A service that cannot serve a call yet returns `AGAIN`. The shim reads the object's token
//! before it calls, and sleeps until the token's [`Sequence`] has moved on.

use crate::Wire;

bitflags::bitflags! {
    /// What an object is ready for. The bits are those of Linux's `poll`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Readiness: u8 {
        /// A read would not wait.
        const READABLE = 0x01;
        /// Something out of the ordinary is pending.
        const URGENT = 0x02;
        /// A write would not wait.
        const WRITABLE = 0x04;
        /// The object is in error.
        const ERROR = 0x08;
        /// The other end is gone.
        const HANG_UP = 0x10;
        /// The peer will send no more. This alone is not Linux's bit, which is `POLLRDHUP`.
        const READ_HANG_UP = 0x20;
    }
}

crate::wire_flags!(Readiness);

/// Names a readiness word of one instance of a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Wire)]
pub struct Token(u64);

impl Token {
    /// Token `index`, below 2^24, of `unit` in its life numbered `generation`.
    pub const fn new(unit: u8, generation: u32, index: u32) -> Self {
        Self((generation as u64) << 32 | (unit as u64) << 24 | index as u64)
    }

    /// The unit that publishes through it.
    pub const fn unit(self) -> u8 {
        (self.0 >> 24) as u8
    }

    /// The life of the unit in which it was made.
    pub const fn generation(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Its place among the unit's tokens.
    pub const fn index(self) -> usize {
        self.0 as usize & 0xff_ffff
    }
}

/// A token's state at one moment. Every publication changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence(pub u32);

impl Sequence {
    /// The readiness that was published.
    pub const fn readiness(self) -> Readiness {
        Readiness::from_bits_truncate(self.0 as u8)
    }
}
