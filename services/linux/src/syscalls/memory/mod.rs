//! Mapping memory. These check Linux's flags, and `mem` does the rest.

mod pages;
mod remote;

pub use pages::{madvise, mincore, mlock, mlock2, mlockall, msync, munlock, munlockall};
pub use remote::{process_vm_readv, process_vm_writev};

use crate::descriptor::{Fd, FileRef, Object, Void};
use crate::memory::PAGE;
use crate::syscalls::uring::RingFile;
use crate::task::Task;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{DeviceNumber, FileKind, MountFlags};
use mortise_interfaces::pager::{Contents, Mapping, Motion, Place, Shown, Traits};
use mortise_service::system::{PageRange, Permissions, Sharing};
use mortise_service::{Error, Result};

/// `/dev/zero`, whose mappings are anonymous ones.
const ZERO_DEVICE: DeviceNumber = DeviceNumber { major: 1, minor: 5 };

/// `MAP_32BIT`, which only x86_64 has.
const MAP_LOW: u32 = if cfg!(target_arch = "x86_64") { 0x40 } else { 0 };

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
    | linux::MAP_STACK
    | MAP_LOW;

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
            () if has(MAP_LOW) => Place::Low(address / PAGE * PAGE),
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
        traits: Traits::empty(),
    };
    if has(linux::MAP_LOCKED) {
        pages::may_lock(task)?;
        mapping.traits = Traits::LOCKED;
    }
    if let Some(file) = &file {
        show_file(task, &mut mapping, file, offset / PAGE)?;
    }
    let start = match task.map(mapping) {
        // A file that is sealed against writes can still be shown, though never made writable.
        Err(Error::PERM) if !mapping.permissions.contains(Permissions::WRITE) => {
            task.map(Mapping { ceiling: mapping.ceiling - Permissions::WRITE, ..mapping })
        }
        result => result,
    }?;
    if has(linux::MAP_POPULATE) && !has(linux::MAP_NONBLOCK) {
        let range = PageRange { start, end: start.saturating_add(mapping.bytes) };
        // As on Linux, the mapping stands even if some of its pages cannot be had.
        let _ = task.shim.peers.mem.populate(
            &task.cx,
            task.memory.layout(),
            range,
            Permissions::empty(),
        );
    }
    Ok(start)
}

/// Makes `mapping` one of `file`, within what the descriptor and the mount allow.
fn show_file(task: &Task, mapping: &mut Mapping, file: &FileRef, first_page: u64) -> Result<()> {
    if let Some(ring) = file.object().downcast::<RingFile>() {
        return ring.show(mapping, first_page);
    }
    if !file.flags().reads() {
        return Err(Error::ACCES);
    }
    if mapping.sharing == Sharing::Shared && !file.flags().writes() {
        mapping.ceiling.remove(Permissions::WRITE);
    }
    let can_be_mapped = matches!(file.object(), Object::File(_) | Object::Void(Void::Zero));
    let handle = file.node().filter(|_| can_be_mapped).ok_or(Error::NODEV)?;
    let metadata = task.shim.peers.fs.describe(&task.cx, handle)?;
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
        mapping.contents = Contents::File { file: handle, first_page };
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

pub fn mremap(
    task: &mut Task,
    address: u64,
    old_length: u64,
    new_length: u64,
    flags: u64,
    target: u64,
) -> Result<u64> {
    const MAY_MOVE: u32 = linux::MREMAP_MAYMOVE;
    const FIXED: u32 = MAY_MOVE | linux::MREMAP_FIXED;
    const KEEP: u32 = MAY_MOVE | linux::MREMAP_DONTUNMAP;
    const FIXED_KEEP: u32 = FIXED | KEEP;

    let empty = PageRange { start: address, end: address };
    let range = pages(address, old_length, Error::INVAL)?.unwrap_or(empty);
    let bytes = new_length.checked_next_multiple_of(PAGE).ok_or(Error::INVAL)?;
    let is_resized = bytes != range.end - range.start;
    let motion = match u32::try_from(flags) {
        Ok(0) => Motion::Stay,
        Ok(MAY_MOVE) => Motion::IfNeeded,
        Ok(FIXED) => Motion::To(Place::Replacing(target)),
        Ok(KEEP) if !is_resized => Motion::PagesTo(Place::Near(target)),
        Ok(FIXED_KEEP) if !is_resized => Motion::PagesTo(Place::Replacing(target)),
        _ => return Err(Error::INVAL),
    };
    let limits = task.memory_limits();
    task.shim.peers.mem.remap(&task.cx, task.memory.layout(), range, bytes, motion, limits)
}

/// Like Linux, it rounds its range down and ignores its flags.
pub fn remap_file_pages(
    task: &mut Task,
    address: u64,
    length: u64,
    protection: u64,
    first_page: u64,
) -> Result<()> {
    let range = pages(address / PAGE * PAGE, length / PAGE * PAGE, Error::INVAL)?;
    let range = range.filter(|_| protection == 0).ok_or(Error::INVAL)?;
    task.shim.peers.mem.show_from(&task.cx, task.memory.layout(), range, first_page)
}

pub fn mprotect(task: &mut Task, address: u64, length: u64, protection: u64) -> Result<()> {
    let (cx, mem, layout) = (&task.cx, task.shim.peers.mem, task.memory.layout());
    let Some(mut range) = pages(address, length, Error::NOMEM)? else { return Ok(()) };
    let bits = u8::try_from(protection & !u64::from(linux::PROT_SEM | linux::PROT_GROWSDOWN));
    let permissions = bits.ok().and_then(Permissions::from_bits).ok_or(Error::INVAL)?;
    if protection & u64::from(linux::PROT_GROWSDOWN) != 0 {
        let first = mem.region(cx, layout, address)?.filter(|first| first.range.start < range.end);
        let first = first.ok_or(Error::NOMEM)?;
        if first.shown != Shown::Stack {
            return Err(Error::INVAL);
        }
        range.start = first.range.start;
    }
    mem.protect(cx, layout, range, permissions, task.memory_limits())
}

pub fn brk(task: &mut Task, address: u64) -> Result<u64> {
    task.shim.peers.mem.move_break(&task.cx, task.memory.layout(), address, task.memory_limits())
}
