//! What a write to a file of `fs` adds to any other: the limit on its size, and flushing.

use super::Transfer;
use crate::descriptor::{Fd, Object, OpenFile, OpenFlags};
use crate::paths::PathBuffer;
use crate::signal::Signal;
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general::SIGXFSZ;
use mortise_fallible::Vec;
use mortise_interfaces::files::FileKind;
use mortise_interfaces::processes::{Limit, Resource};
use mortise_interfaces::stream::{Position, Seek};
use mortise_service::{Error, Handle, Result, Source};

impl Task {
    /// Fails with `FBIG` and raises SIGXFSZ, if `RLIMIT_FSIZE` lets no file grow to `bytes`.
    pub fn check_file_size(&self, bytes: u64) -> Result<()> {
        if bytes <= self.process.limit(Resource::FILE_BYTES) {
            return Ok(());
        }
        self.raise(Signal::new(SIGXFSZ)?);
        Err(Error::FBIG)
    }

    /// The same for giving `file` the length `bytes`, which is allowed if that does not grow it.
    pub fn check_growth(&self, file: Handle, bytes: u64) -> Result<()> {
        let is_over = bytes > self.process.limit(Resource::FILE_BYTES);
        if is_over && bytes > self.shim.peers.fs.describe(&self.cx, file)?.bytes {
            self.check_file_size(bytes)?;
        }
        Ok(())
    }

    /// The same for the file at `path`. A negative length is left for the caller to refuse.
    pub fn check_growth_at(&self, path: UserAddr, bytes: i64) -> Result<()> {
        let limit = self.process.limit(Resource::FILE_BYTES);
        let Some(bytes) = u64::try_from(bytes).ok().filter(|&bytes| bytes > limit) else {
            return Ok(());
        };
        let mut buffer = PathBuffer::new();
        let file = self.open(Fd::CWD, buffer.read(self, path)?, OpenFlags::PATH, 0)?;
        file.node().map_or(Ok(()), |node| self.check_growth(node, bytes))
    }
}

/// Writes `sources` to any file.
#[inline]
pub fn write(
    task: &Task,
    file: &OpenFile,
    transfer: Transfer,
    sources: &[Source<'_>],
) -> Result<usize> {
    match (task.process.limit(Resource::FILE_BYTES), file.object()) {
        (limit, Object::File(opened)) if limit != Limit::INFINITY => {
            write_below(task, file, opened.handle, transfer, sources, limit)
        }
        _ => file.kind().write(task, transfer, sources),
    }
}

/// Makes what has been written to `file` durable, if it is one that can be.
pub fn flush(task: &Task, file: &OpenFile) -> Result<()> {
    let Object::File(opened) = file.object() else { return Ok(()) };
    match task.shim.peers.fs.flush(&task.cx, opened.handle) {
        Err(Error::INVAL) => Ok(()),
        outcome => outcome,
    }
}

/// Writes the part of `sources` that falls below `limit`, which only a regular file has.
#[cold]
fn write_below(
    task: &Task,
    file: &OpenFile,
    handle: Handle,
    transfer: Transfer,
    sources: &[Source<'_>],
    limit: u64,
) -> Result<usize> {
    let metadata = task.shim.peers.fs.describe(&task.cx, handle)?;
    if metadata.kind != FileKind::Regular || sources.iter().all(Source::is_empty) {
        return file.kind().write(task, transfer, sources);
    }
    let start = match transfer.position {
        Position::At(offset) => offset,
        Position::End => metadata.bytes,
        Position::Current => file.kind().seek(task, Seek::Current(0))?,
    };
    task.check_file_size(start.saturating_add(1))?;
    let mut room = limit.saturating_sub(start) as usize;
    let allowed = sources.iter().map(|source| {
        let part = source.take(room);
        room -= part.len();
        part
    });
    file.kind().write(task, transfer, &Vec::collect(allowed)?)
}
