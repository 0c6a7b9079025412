//! What every open file answers, whichever service owns it.

use mortise_service::{Context, Error, Handle, Result, Sink, Source, Token, Wire, interface};

/// An open file, as the service that opened it describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Opened {
    /// Its name in later calls.
    pub handle: Handle,
    /// Where its readiness is published. A file without a token is always ready.
    pub token: Option<Token>,
}

/// Where in a file a transfer takes place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Position {
    /// At the open file's offset, which then advances.
    Current,
    /// At the end of the file, for a write; the offset follows. The same as `Current` in a file
    /// that cannot seek.
    End,
    /// At this offset, leaving the open file's alone. A file that cannot seek gives `SPIPE`.
    At(u64),
}

/// A new offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Seek {
    /// From the start.
    Start(u64),
    /// From the present offset.
    Current(i64),
    /// From the end.
    End(i64),
    /// The first data at or after this offset.
    Data(u64),
    /// The first hole at or after this offset.
    Hole(u64),
}

impl Seek {
    /// Where it leads from `offset` in a file that has no end to seek from, as in Linux's `/proc`.
    pub fn without_end(self, offset: u64) -> Result<u64> {
        let target = match self {
            Self::Start(target) => Some(target),
            Self::Current(distance) => offset.checked_add_signed(distance),
            Self::End(_) | Self::Data(_) | Self::Hole(_) => None,
        };
        target.filter(|&target| i64::try_from(target).is_ok()).ok_or(Error::INVAL)
    }
}

/// Reading and writing. No method waits: where Linux would block, it fails with `AGAIN`, and the
/// caller sleeps on the file's token.
///
/// A transfer that a missing page cuts short returns what was copied, or `FAULT` if nothing was.
/// After the callee's death, only a call that was not delivered is safe to repeat.
#[interface]
pub trait Stream {
    /// Reads, and returns how much. Zero is the end of the file.
    fn read(&self, cx: &Context, file: Handle, position: Position, into: Sink<'_>)
    -> Result<usize>;

    /// Writes, and returns how much.
    fn write(
        &self,
        cx: &Context,
        file: Handle,
        position: Position,
        from: Source<'_>,
    ) -> Result<usize>;

    /// Moves the offset, and returns it.
    fn seek(&self, cx: &Context, file: Handle, to: Seek) -> Result<u64>;

    /// A Linux `ioctl` whose argument is a plain `value`, or a structure that is read from
    /// `input` or written to `output`. A request that the file does not know gives `NOTTY`.
    fn control(
        &self,
        cx: &Context,
        file: Handle,
        request: u32,
        value: u64,
        input: Source<'_>,
        output: Sink<'_>,
    ) -> Result<u64>;

    /// Ends the handle.
    fn close(&self, cx: &Context, file: Handle) -> Result<()>;
}
