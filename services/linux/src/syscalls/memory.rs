//! Mapping memory. These check Linux's flags, and `mem` does the rest.

use crate::descriptor::{Fd, FileRef, Object};
use crate::memory::PAGE;
use crate::task::Task;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{DeviceNumber, FileKind, MountFlags};
use mortise_interfaces::pager::{Contents, Mapping, Place};
use mortise_service::system::{PageRange, Permissions, Sharing};
use mortise_service::{Error, Result};

/// `/dev/zero`, whose mappings are anonymous ones.
const ZERO_DEVICE: DeviceNumber = DeviceNumber { major: 1, minor: 5 };

/// The flags that `MAP_SHARED_VALIDATE` lets through. Other kinds of mapping ignore the rest.
const VALID_FLAGS: u32 = linux::MAP_TYPE
    | linux::MAP_FIXED
    | linux::MAP_FIXED_NOREPLACE
    | linux::MAP_DENYWRITE
    | linux::MAP_EXECUTABLE
    | linux::MAP_GROWSDOWN
    | linux::MAP_LOCKED
    | linux::MAP_NORESERVE
    | linux::MAP_POPULATE
    | linux::MAP_NONBLOCK
    | linux::MAP_STACK;

pub fn mmap(
    task: &mut Task,
    address: u64,
    length: u64,
    protection: u32,
    flags: u32,
    fd: Fd,
    offset: u64,
) -> Result<u64> {
    let has = |flag| flags & flag != 0;
    if !offset.is_multiple_of(PAGE) {
        return Err(Error::INVAL);
    }
    // It stays open until `mem` has a hold of its own.
    let file = if has(linux::MAP_ANONYMOUS) { None } else { Some(task.file(fd)?) };
    if length == 0 || has(linux::MAP_HUGETLB) {
        return Err(Error::INVAL);
    }
    let sharing = match flags & linux::MAP_TYPE {
        linux::MAP_PRIVATE => Sharing::Private,
        linux::MAP_SHARED => Sharing::Shared,
        linux::MAP_SHARED_VALIDATE if file.is_none() => return Err(Error::INVAL),
        linux::MAP_SHARED_VALIDATE if has(!VALID_FLAGS) => return Err(Error::OPNOTSUPP),
        linux::MAP_SHARED_VALIDATE => Sharing::Shared,
        _ => return Err(Error::INVAL),
    };
    let mut mapping = Mapping {
        place: match () {
            () if has(linux::MAP_FIXED_NOREPLACE) => Place::Vacant(address),
            () if has(linux::MAP_FIXED) => Place::Replacing(address),
            () => Place::Near(address / PAGE * PAGE),
        },
        bytes: length.checked_next_multiple_of(PAGE).ok_or(Error::NOMEM)?,
        contents: match () {
            () if has(linux::MAP_GROWSDOWN) => Contents::Stack,
            () if has(linux::MAP_NORESERVE) => Contents::SparseZeros,
            () => Contents::Zeros,
        },
        sharing,
        permissions: Permissions::from_bits_truncate(protection as u8),
        ceiling: Permissions::all(),
    };
    if let Some(file) = &file {
        show_file(task, &mut mapping, file, offset / PAGE)?;
    }
    task.shim.peers.mem.map(&task.cx, task.memory.layout(), mapping)
}

/// Makes `mapping` one of `file`, within what the descriptor and the mount allow.
fn show_file(task: &Task, mapping: &mut Mapping, file: &FileRef, first_page: u64) -> Result<()> {
    if !file.flags().reads() {
        return Err(Error::ACCES);
    }
    if mapping.sharing == Sharing::Shared && !file.flags().writes() {
        mapping.ceiling.remove(Permissions::WRITE);
    }
    let Object::File(opened) = file.object() else { return Err(Error::NODEV) };
    let metadata = task.shim.peers.fs.describe(&task.cx, opened.handle)?;
    if metadata.mount.contains(MountFlags::NO_EXECUTE) {
        if mapping.permissions.contains(Permissions::EXECUTE) {
            return Err(Error::PERM);
        }
        mapping.ceiling.remove(Permissions::EXECUTE);
    }
    if mapping.contents == Contents::Stack {
        return Err(Error::INVAL);
    }
    if (metadata.kind, metadata.device) != (FileKind::Character, ZERO_DEVICE) {
        mapping.contents = Contents::File { file: opened.handle, first_page };
    }
    Ok(())
}

/// The pages that hold the `length` bytes at `start`, or `None` if there are no bytes. A range that
/// wraps around gives `wrapped`.
fn pages(start: u64, length: u64, wrapped: Error) -> Result<Option<PageRange>> {
    if !start.is_multiple_of(PAGE) {
        return Err(Error::INVAL);
    }
    let end = start.checked_add(length).and_then(|end| end.checked_next_multiple_of(PAGE));
    let end = end.ok_or(wrapped)?;
    Ok((start < end).then_some(PageRange { start, end }))
}

pub fn munmap(task: &mut Task, address: u64, length: u64) -> Result<()> {
    let range = pages(address, length, Error::INVAL)?.ok_or(Error::INVAL)?;
    task.shim.peers.mem.unmap(&task.cx, task.memory.layout(), range)
}

pub fn mprotect(task: &mut Task, address: u64, length: u64, protection: u64) -> Result<()> {
    let Some(range) = pages(address, length, Error::NOMEM)? else { return Ok(()) };
    let bits = u8::try_from(protection & !u64::from(linux::PROT_SEM));
    let permissions = bits.ok().and_then(Permissions::from_bits).ok_or(Error::INVAL)?;
    task.shim.peers.mem.protect(&task.cx, task.memory.layout(), range, permissions)
}

pub fn brk(task: &mut Task, address: u64) -> Result<u64> {
    task.shim.peers.mem.move_break(&task.cx, task.memory.layout(), address)
}

pub fn madvise(task: &mut Task, address: u64, length: u64, advice: u32) -> Result<()> {
    let (cx, mem, layout) = (&task.cx, task.shim.peers.mem, task.memory.layout());
    let range = pages(address, length, Error::INVAL)?;
    match advice {
        linux::MADV_DONTNEED => range.map_or(Ok(()), |range| mem.discard(cx, layout, range)),
        // Hints about read-ahead, reclaim and core dumps, none of which there is to steer.
        linux::MADV_NORMAL
        | linux::MADV_RANDOM
        | linux::MADV_SEQUENTIAL
        | linux::MADV_WILLNEED
        | linux::MADV_FREE
        | linux::MADV_COLD
        | linux::MADV_PAGEOUT
        | linux::MADV_DONTDUMP
        | linux::MADV_DODUMP => range.map_or(Ok(()), |range| mem.check_mapped(cx, layout, range)),
        _ => Err(Error::INVAL),
    }
}

/// Shared mappings are the page cache itself, and every volume lives in it, so there is nothing
/// to write back.
pub fn msync(task: &mut Task, address: u64, length: u64, flags: u32) -> Result<()> {
    if !matches!(flags & !linux::MS_INVALIDATE, 0 | linux::MS_ASYNC | linux::MS_SYNC) {
        return Err(Error::INVAL);
    }
    let Some(range) = pages(address, length, Error::NOMEM)? else { return Ok(()) };
    task.shim.peers.mem.check_mapped(&task.cx, task.memory.layout(), range)
}
