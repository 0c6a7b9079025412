//! Moving data between files without the program's seeing it. All of it is copied.

use super::io::{buffers, offset, readable, writable};
use crate::descriptor::{Fd, Object, OpenFile, OpenFlags};
use crate::io::relay::{Original, Relay, Side, await_room};
use crate::io::wait::AT_ONCE;
use crate::io::{self, Transfer};
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_fallible::Vec;
use mortise_interfaces::files::{FileKind, Metadata};
use mortise_interfaces::stream::Position;
use mortise_service::{Error, Instant, Result};

/// The flags besides `SPLICE_F_NONBLOCK` are hints.
const FLAGS: u32 =
    linux::SPLICE_F_MOVE | linux::SPLICE_F_NONBLOCK | linux::SPLICE_F_MORE | linux::SPLICE_F_GIFT;

pub fn sendfile(task: &mut Task, to: Fd, from: Fd, at: UserAddr, count: usize) -> Result<usize> {
    task.read_optional::<i64>(at)?;
    let source = readable(task, from)?;
    if !at.is_null() && source.kind().is_stream() {
        return Err(Error::SPIPE);
    }
    let from = side(task, &source, at, count)?;
    let target = writable(task, to)?;
    let to = Side { file: &target, offset: None };
    if from.pipe().is_some() || (source.kind().is_stream() && to.pipe().is_none()) {
        return Err(Error::INVAL);
    }
    let deadline = io::deadline(&target);
    let moved = Relay { from, to, original: Original::Taken, deadline }.run(task, count)?;
    store_offset(task, at, from, moved).map(|()| moved)
}

pub fn splice(
    task: &mut Task,
    from: Fd,
    from_at: UserAddr,
    to: Fd,
    to_at: UserAddr,
    count: usize,
    flags: u32,
) -> Result<usize> {
    if count == 0 {
        return Ok(0);
    }
    check_flags(flags)?;
    let (source, target) = (task.file(from)?, task.file(to)?);
    let is_pipe = |file: &OpenFile| matches!(file.object(), Object::Pipe(_));
    if (is_pipe(&source) && !from_at.is_null()) || (is_pipe(&target) && !to_at.is_null()) {
        return Err(Error::SPIPE);
    }
    if !(source.flags().reads() && target.flags().writes()) {
        return Err(Error::BADF);
    }
    let (from, to) = (side(task, &source, from_at, count)?, side(task, &target, to_at, count)?);
    let relay = through_pipe(from, to, Original::Taken, flags)?;
    relay_and_store(task, &relay, [from_at, to_at], count)
}

pub fn tee(task: &mut Task, from: Fd, to: Fd, count: usize, flags: u32) -> Result<usize> {
    check_flags(flags)?;
    if count == 0 {
        return Ok(0);
    }
    let (source, target) = (readable(task, from)?, writable(task, to)?);
    let [from, to] = [&source, &target].map(|file| Side { file, offset: None });
    from.pipe().and(to.pipe()).ok_or(Error::INVAL)?;
    through_pipe(from, to, Original::Left, flags)?.run(task, count)
}

pub fn vmsplice(
    task: &mut Task,
    fd: Fd,
    vector: UserAddr,
    count: u32,
    flags: u32,
) -> Result<usize> {
    check_flags(flags)?;
    let file = task.file(fd)?;
    let buffers = buffers(task, vector, count)?;
    if buffers.is_empty() {
        return Ok(0);
    }
    let Object::Pipe(_) = file.object() else { return Err(Error::BADF) };
    let deadline = if flags & linux::SPLICE_F_NONBLOCK == 0 { Instant::NEVER } else { AT_ONCE };
    let transfer = Transfer { position: Position::Current, deadline };
    if !file.flags().writes() {
        return file.kind().read(task, transfer, &buffers);
    }
    let sources = Vec::collect(buffers.iter().map(|buffer| buffer.address.source(buffer.length)))?;
    loop {
        await_room(task, &file, deadline)?;
        match file.kind().write(task, Transfer { deadline: AT_ONCE, ..transfer }, &sources) {
            Err(Error::AGAIN) => {}
            written => return written,
        }
    }
}

pub fn copy_file_range(
    task: &mut Task,
    from: Fd,
    from_at: UserAddr,
    to: Fd,
    to_at: UserAddr,
    count: usize,
    flags: u32,
) -> Result<usize> {
    let (source, target) = (task.file(from)?, task.file(to)?);
    let from = Side { file: &source, offset: task.read_optional(from_at)? };
    let to = Side { file: &target, offset: task.read_optional(to_at)? };
    if flags != 0 {
        return Err(Error::INVAL);
    }
    let (original, copy) = match [regular(task, &source), regular(task, &target)] {
        [_, Err(Error::ISDIR)] => return Err(Error::ISDIR),
        [original, copy] => (original?, copy?),
    };
    let (access, append) = (target.flags(), OpenFlags::APPEND);
    if !source.flags().reads() || !access.writes() || access.contains(append) {
        return Err(Error::BADF);
    }
    if original.volume != copy.volume {
        return Err(Error::XDEV);
    }
    let (start, to_start) = (from.start(task)?, to.start(task)?);
    start.max(to_start).checked_add(count as u64).ok_or(Error::OVERFLOW)?;
    offset(start.max(to_start).cast_signed())?;
    let count = original.bytes.saturating_sub(start).min(count as u64);
    task.check_file_size(to_start + 1)?;
    if original.inode == copy.inode && start.abs_diff(to_start) < count {
        return Err(Error::INVAL);
    }
    let relay = Relay { from, to, original: Original::Taken, deadline: Instant::NEVER };
    relay_and_store(task, &relay, [from_at, to_at], count as usize)
}

fn regular(task: &Task, file: &OpenFile) -> Result<Metadata> {
    let Object::File(opened) = file.object() else { return Err(Error::INVAL) };
    let metadata = task.shim.peers.fs.describe(&task.cx, opened.handle)?;
    match metadata.kind {
        FileKind::Regular => Ok(metadata),
        FileKind::Directory => Err(Error::ISDIR),
        _ => Err(Error::INVAL),
    }
}

fn check_flags(flags: u32) -> Result<()> {
    if flags & !FLAGS == 0 { Ok(()) } else { Err(Error::INVAL) }
}

/// `file`, from the offset that may be stored `at` an address. `count` bytes must fit after it.
fn side<'a>(task: &Task, file: &'a OpenFile, at: UserAddr, count: usize) -> Result<Side<'a>> {
    let offset = task.read_optional(at)?.map(offset).transpose()?;
    let fits = offset.unwrap_or(0).saturating_add(count as u64) <= i64::MAX as u64;
    let valid = if file.kind().is_stream() { offset.is_none() } else { fits };
    if valid { Ok(Side { file, offset }) } else { Err(Error::INVAL) }
}

/// A relay with a pipe on one side, or different ones on both.
fn through_pipe<'a>(
    from: Side<'a>,
    to: Side<'a>,
    original: Original,
    flags: u32,
) -> Result<Relay<'a>> {
    if from.pipe().map(|end| end.pipe) == to.pipe().map(|end| end.pipe) {
        return Err(Error::INVAL);
    }
    let asked = if flags & linux::SPLICE_F_NONBLOCK == 0 { Instant::NEVER } else { AT_ONCE };
    let pipes = [from, to].into_iter().filter(|side| side.pipe().is_some());
    let deadline = pipes.map(|side| io::deadline(side.file)).fold(asked, Instant::min);
    Ok(Relay { from, to, original, deadline })
}

fn relay_and_store(
    task: &Task,
    relay: &Relay<'_>,
    [from_at, to_at]: [UserAddr; 2],
    count: usize,
) -> Result<usize> {
    let moved = relay.run(task, count)?;
    store_offset(task, from_at, relay.from, moved)?;
    store_offset(task, to_at, relay.to, moved).map(|()| moved)
}

fn store_offset(task: &Task, at: UserAddr, side: Side<'_>, moved: usize) -> Result<()> {
    side.offset.map_or(Ok(()), |start| task.write(at, &start.saturating_add(moved as u64)))
}
