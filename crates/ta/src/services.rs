//! The secure world's services and drivers. List one in an application's `calls` to use it.

use mortise_service::{Context, Result, Sink, Source, interface};

/// The longest name of a sealed object.
pub const MAX_NAME_BYTES: usize = 64;
/// The size of the whole store. Each object takes its name, its contents and 20 bytes.
pub const STORE_BYTES: usize = 32 << 10;

/// `vault`: sealed objects, and random numbers. Each application has its own names.
///
/// While the store does not authenticate, every use of it fails with `BADMSG` and changes nothing.
#[interface]
pub trait Vault {
    /// Copies as much of an object as fits, and returns its size; or fails with `NOENT`.
    fn read(&self, cx: &Context, name: &[u8], into: Sink<'_>) -> Result<usize>;

    /// Creates or replaces an object, atomically and durably; or fails with `NOSPC`.
    fn write(&self, cx: &Context, name: &[u8], contents: Source<'_>) -> Result<()>;

    /// Removes an object, or fails with `NOENT`.
    fn remove(&self, cx: &Context, name: &[u8]) -> Result<()>;

    /// Unpredictable bytes. It fails with `NODEV` if the firmware gave no seed.
    fn random(&self, cx: &Context) -> Result<[u8; 32]>;

    /// Takes the firmware's seed. It fails with `PERM` for an application.
    fn seed(&self, cx: &Context, seed: [u8; 32]) -> Result<()>;
}

/// `flash`: two banks of NOR flash, numbered 0 and 1. Offsets and lengths are multiples of four.
#[interface]
pub trait Flash {
    /// Fills `into` from `offset` on.
    fn read(&self, cx: &Context, bank: u8, offset: u32, into: Sink<'_>) -> Result<()>;

    /// Clears the bits that are clear in `from`, from `offset` on.
    fn program(&self, cx: &Context, bank: u8, offset: u32, from: Source<'_>) -> Result<()>;

    /// Sets every bit of a bank.
    fn erase(&self, cx: &Context, bank: u8) -> Result<()>;
}

/// `uart`: the serial port that the normal world cannot reach.
#[interface]
pub trait Serial {
    /// Sends what the port has room for, and returns how much that was.
    fn send(&self, cx: &Context, bytes: &[u8]) -> Result<usize>;

    /// Takes a byte that has been received.
    fn receive(&self, cx: &Context) -> Result<Option<u8>>;
}
