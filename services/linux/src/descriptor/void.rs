//! `/dev/null`, `/dev/zero` and `/dev/full`. They have no state, so no service is called for them.

use super::Kind;
use crate::io::{self, Buffer, Transfer};
use crate::task::Task;
use mortise_interfaces::stream::Position;
use mortise_service::{Error, PAGE_BYTES, Result, Sink, Source};

static ZEROS: [u8; PAGE_BYTES] = [0; PAGE_BYTES];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Void {
    Null,
    Zero,
    Full,
}

impl Kind for Void {
    fn is_stream(&self) -> bool {
        false
    }

    #[inline]
    fn try_read(&self, task: &Task, _: Position, mut into: Sink<'_>) -> Result<usize> {
        if *self == Self::Null {
            return Ok(0);
        }
        let mut done = 0;
        loop {
            let count = task.cx.copy(into.reborrow().skip(done), &ZEROS[..]);
            done += count;
            if done == into.len() {
                return Ok(done);
            } else if count < ZEROS.len() {
                return io::partial(done, Error::FAULT);
            }
        }
    }

    fn try_write(&self, _: &Task, _: Position, from: Source<'_>) -> Result<usize> {
        if *self == Self::Full { Err(Error::NOSPC) } else { Ok(from.len()) }
    }

    fn read(&self, task: &Task, transfer: Transfer, buffers: &[Buffer]) -> Result<usize> {
        io::read_with(task, transfer, buffers, |at, into| self.try_read(task, at.position, into))
    }

    fn write(&self, task: &Task, transfer: Transfer, sources: &[Source<'_>]) -> Result<usize> {
        sources.iter().map(|&from| self.try_write(task, transfer.position, from)).sum()
    }
}
