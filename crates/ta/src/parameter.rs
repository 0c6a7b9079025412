//! A request's parameters, as an application sees them: in its own memory, where no client can
//! change them.

use crate::{Failure, Result};
use mortise_service::Wire;

/// The most that the memory parameters of one request hold together.
pub const MAX_MEMORY_BYTES: usize = 256 << 10;

/// The parameters of a request. Match on the whole array to check their types.
pub type Parameters<'a> = [Parameter<'a>; 4];

/// One parameter. `In` is towards the application.
#[derive(Debug, Default)]
#[expect(missing_docs, reason = "they are GlobalPlatform's parameter types")]
pub enum Parameter<'a> {
    #[default]
    Absent,
    ValueIn(Value),
    ValueOut(Value),
    ValueInOut(Value),
    MemoryIn(&'a [u8]),
    MemoryOut(Buffer<'a>),
    MemoryInOut(Buffer<'a>),
}

/// A `TEEC_Value`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
#[expect(missing_docs, reason = "the application gives them their meaning")]
pub struct Value {
    pub a: u32,
    pub b: u32,
}

/// Memory that goes back to the client.
#[derive(Debug)]
pub struct Buffer<'a> {
    /// All the room that the client gave.
    pub bytes: &'a mut [u8],
    /// How much of it goes back; or, if that is more than there is, how much would be needed.
    pub size: usize,
}

impl<'a> Buffer<'a> {
    /// A buffer all of which goes back.
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { size: bytes.len(), bytes }
    }

    /// Makes `answer` what goes back, or tells the client how much room it takes.
    pub fn set(&mut self, answer: &[u8]) -> Result<()> {
        self.size = answer.len();
        self.bytes.get_mut(..answer.len()).ok_or(Failure::SHORT_BUFFER)?.copy_from_slice(answer);
        Ok(())
    }
}
