//! What a write to a file of `fs` adds to any other: the limit on its size, and flushing.

use super::Transfer;
use crate::descriptor::{Object, OpenFile};
use crate::signal::Signal;
use crate::task::Task;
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
