//! Mappings.

use crate::descriptors;
use crate::link::{CX, RUNNER};
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general as linux;
use mortise_interfaces::pager::{Contents, Mapping, Motion, Place};
use mortise_native::Runner;
use mortise_service::system::{PageRange, Permissions, Sharing};
use mortise_service::{Error, PAGE_BYTES, Result};

const PAGE: u64 = PAGE_BYTES as u64;

fn whole_pages(bytes: u64) -> Result<u64> {
    bytes.checked_next_multiple_of(PAGE).ok_or(Error::NOMEM)
}

pub fn range(start: u64, bytes: u64) -> Result<PageRange> {
    Ok(PageRange { start, end: start.checked_add(whole_pages(bytes)?).ok_or(Error::NOMEM)? })
}

pub fn permissions(protection: u32) -> Result<Permissions> {
    u8::try_from(protection).ok().and_then(Permissions::from_bits).ok_or(Error::INVAL)
}

pub fn map(at: u64, bytes: u64, protection: u32, flags: u32, fd: i32, offset: u64) -> Result<u64> {
    let has = |flag| flags & flag != 0;
    let place = match () {
        () if has(linux::MAP_FIXED_NOREPLACE) => Place::Vacant(at),
        () if has(linux::MAP_FIXED) => Place::Replacing(at),
        () => Place::Near(at / PAGE * PAGE),
    };
    let zeros = if has(linux::MAP_NORESERVE) { Contents::SparseZeros } else { Contents::Zeros };
    let mut mapping = Mapping::private(place, whole_pages(bytes)?, zeros, permissions(protection)?);
    mapping.sharing = match flags & linux::MAP_TYPE {
        _ if !offset.is_multiple_of(PAGE) => return Err(Error::INVAL),
        linux::MAP_PRIVATE => Sharing::Private,
        linux::MAP_SHARED => Sharing::Shared,
        _ => return Err(Error::INVAL),
    };
    if has(linux::MAP_ANONYMOUS) {
        return RUNNER.map(CX, mapping);
    }
    let open = descriptors::get(fd)?;
    let file = open.node().or(Err(Error::NODEV))?;
    mapping.contents = Contents::File { file, first_page: offset / PAGE };
    let is_read_only = open.flags.load(Relaxed) & linux::O_ACCMODE == linux::O_RDONLY;
    if mapping.sharing == Sharing::Shared && is_read_only {
        mapping.ceiling.remove(Permissions::WRITE);
    }
    RUNNER.map(CX, mapping)
}

pub fn remap(old: PageRange, bytes: u64, flags: u32) -> Result<u64> {
    let motion = match flags {
        0 => Motion::Stay,
        linux::MREMAP_MAYMOVE => Motion::IfNeeded,
        _ => return Err(Error::INVAL),
    };
    RUNNER.remap(CX, old, whole_pages(bytes)?, motion)
}

pub fn advise(range: PageRange, advice: u32) -> Result<()> {
    match advice {
        linux::MADV_DONTNEED | linux::MADV_FREE => RUNNER.discard(CX, range),
        // These promise nothing.
        linux::MADV_NORMAL..=linux::MADV_WILLNEED => Ok(()),
        _ => Err(Error::INVAL),
    }
}
