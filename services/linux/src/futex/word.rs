//! A futex word: which one it is, and atomic access to it.

use super::BUCKETS;
use crate::task::Task;
use crate::user::UserAddr;
use mortise_interfaces::files::{DeviceNumber, MappedFile};
use mortise_interfaces::pager::Shown;
use mortise_service::system::{Sharing, Space};
use mortise_service::{Error, PAGE_BYTES, Result};

/// What is the same for all who mean the same word. A frame is no name for it, since eviction, or a
/// store after a fork, replaces that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key {
    /// The volume of a shared file. No volume has the default number.
    volume: DeviceNumber,
    /// That file's inode, or else the address space.
    owner: u64,
    offset: u64,
}

impl Key {
    fn private(task: &Task, address: UserAddr) -> Self {
        let owner = core::ptr::from_ref(&*task.memory).addr() as u64;
        Self { volume: DeviceNumber::default(), owner, offset: address.0 }
    }

    /// Goes by the file, if `address` is in a shared mapping. It fails unless the word can be read.
    fn shared(task: &Task, address: UserAddr) -> Result<Self> {
        let (cx, peers) = (&task.cx, &task.shim.peers);
        task.read::<u32>(address)?;
        let region = peers.mem.region(cx, task.memory.layout(), address.0)?.ok_or(Error::FAULT)?;
        let within = address.0.checked_sub(region.range.start).ok_or(Error::FAULT)?;
        let (Sharing::Shared, Shown::Cache { backing, first_page }) =
            (region.sharing, region.shown)
        else {
            return Ok(Self::private(task, address));
        };
        // Another thread may have unmapped it by now.
        let file = peers.fs.describe_backing(cx, backing, None, (&mut [][..]).into());
        let MappedFile { volume, inode, .. } = file.map_err(|_| Error::FAULT)?;
        let offset = first_page.wrapping_mul(PAGE_BYTES as u64).wrapping_add(within);
        Ok(Self { volume, owner: inode, offset })
    }

    pub fn bucket(self) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let mixed = (self.offset ^ self.owner.rotate_left(32)).wrapping_mul(GOLDEN_RATIO);
        (mixed >> (u64::BITS - BUCKETS.ilog2())) as usize
    }
}

/// An aligned word of the current program's memory.
#[derive(Clone, Copy)]
pub struct Word {
    address: UserAddr,
    pub(super) key: Key,
}

impl Word {
    /// The word at `address`, where the program says whether other processes may use it too.
    pub fn new(task: &Task, address: UserAddr, sharing: Sharing) -> Result<Self> {
        if !address.0.is_multiple_of(4) {
            return Err(Error::INVAL);
        }
        if address.0 >= Space::END {
            return Err(Error::FAULT);
        }
        let key = match sharing {
            Sharing::Private => Key::private(task, address),
            Sharing::Shared => Key::shared(task, address)?,
        };
        Ok(Self { address, key })
    }

    /// Fails with `AGAIN` unless it holds `value`.
    pub(super) fn expect(self, task: &Task, value: u32) -> Result<()> {
        if task.read::<u32>(self.address)? == value { Ok(()) } else { Err(Error::AGAIN) }
    }

    /// Atomically replaces its value with what `change` makes of it, and returns the old one.
    pub(super) fn update(self, task: &Task, change: impl Fn(u32) -> Result<u32>) -> Result<u32> {
        let (programs, mut old) = (task.shim.peers.programs, task.read(self.address)?);
        loop {
            match programs.compare_exchange(self.address.0, old, change(old)?) {
                Ok(found) if found == old => return Ok(old),
                Ok(found) => old = found,
                Err(fault) => task.page_in(fault)?,
            }
        }
    }
}
