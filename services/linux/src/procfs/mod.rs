//! The contents of `/proc` that only the shim can put together. `fs` owns the names, and redirects
//! here.

mod memory;
mod process;
mod processor;
mod report;
mod settings;
mod status;
mod system;

pub use memory::regions;
pub use process::check_insight;
pub use report::OpenReport;
pub use settings::BootId;

use crate::task::Task;
use crate::user::UserAddr;
use core::fmt::Write;
use mortise_fallible::Vec;
use mortise_interfaces::files::{DirectoryRecord, Numbered};
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, PAGE_BYTES, Result, Short, Sink};

fn kib(pages: u64) -> u64 {
    pages.saturating_mul(PAGE_BYTES as u64 / 1024)
}

/// Fills `text` through a call that copies as much as fits and returns the whole length.
pub fn fetch(text: &mut Vec<u8>, call: impl Fn(Sink<'_>) -> Result<usize>) -> Result<()> {
    loop {
        let (room, length) = (text.len(), call((&mut text[..]).into())?);
        if length <= room {
            text.truncate(length);
            return Ok(());
        }
        // With room to spare, a text that keeps growing is soon overtaken.
        text.resize_with(length.saturating_add(length / 8), || 0)?;
    }
}

/// Lists a directory of `/proc/PID` from the name `first`, where zero has the offset `base`.
/// It returns how many bytes it wrote, and the offset to go on from.
pub fn list_numbered(
    task: &Task,
    (pid, what): (Pid, Numbered),
    base: u64,
    first: u64,
    into: UserAddr,
    length: usize,
) -> Result<(usize, u64)> {
    let cx = &task.cx;
    let process = task.shim.process(cx, pid).map_err(|_| Error::NOENT)?;
    let threads = (what == Numbered::Threads).then(|| process.thread_ids(cx)).transpose()?;
    let find = |first: u64| match &threads {
        Some(ids) => ids.get(ids.partition_point(|tid| u64::from(tid.0) < first)).map(|tid| tid.0),
        None => {
            let fd = process.resources.lock(cx).as_ref()?.files.next(cx, first as usize)?;
            Some(fd.0.cast_unsigned())
        }
    };
    let (mut written, mut first) = (0, first);
    while let Some(number) = find(first) {
        let (kind, inode) = what.member(pid, number);
        let (mut name, mut buffer) = (Short::<10>::default(), [0; 32]);
        write!(name, "{number}")?;
        let record = DirectoryRecord {
            inode,
            next: base.saturating_add(u64::from(number) + 1),
            kind,
            name: &name,
        };
        let room = buffer.len().min(length - written);
        match record.encode(&mut buffer[..room]) {
            Some(count) => {
                written +=
                    task.write_bytes(into.offset(written), &buffer[..count]).map(|()| count)?
            }
            None if written == 0 => return Err(Error::INVAL),
            None => break,
        }
        first = u64::from(number) + 1;
    }
    Ok((written, base.saturating_add(first)))
}
