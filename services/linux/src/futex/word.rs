//! A futex word: which one it is, and atomic access to it.

use super::BUCKETS;
use crate::task::Task;
use crate::user::UserAddr;
use mortise_service::programs::PageFault;
use mortise_service::system::{Sharing, Space};
use mortise_service::{Error, Result};

/// What is the same for all who mean the same word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key {
    /// The address space, or zero if the address is physical.
    space: usize,
    address: u64,
}

impl Key {
    pub fn bucket(self) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let mixed = (self.address ^ (self.space as u64).rotate_left(32)).wrapping_mul(GOLDEN_RATIO);
        (mixed >> (u64::BITS - BUCKETS.ilog2())) as usize
    }
}

/// An aligned word of the current program's memory.
#[derive(Clone, Copy)]
pub struct Word {
    address: UserAddr,
    pub(super) key: Key,
}

/// Repeats `access` until its page is there.
fn paged_in<T>(task: &Task, access: impl Fn() -> Result<T, PageFault>) -> Result<T> {
    loop {
        match access() {
            Ok(value) => return Ok(value),
            Err(fault) => task.page_in(fault)?,
        }
    }
}

/// How the word at `address` is mapped. It fails unless the word can be read.
fn sharing_at(task: &Task, address: UserAddr) -> Result<Sharing> {
    task.read::<u32>(address)?;
    let region = task.shim.peers.mem.region(&task.cx, task.memory.layout(), address.0)?;
    let region = region.filter(|region| region.range.start <= address.0).ok_or(Error::FAULT)?;
    Ok(region.sharing)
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
        // The frame of a private page is no name for it, since a fork and a store replace it.
        let key = if sharing == Sharing::Shared && sharing_at(task, address)? == Sharing::Shared {
            let locate = || task.shim.peers.programs.locate(address.0);
            Key { space: 0, address: paged_in(task, locate)? }
        } else {
            Key { space: core::ptr::from_ref(&*task.memory).addr(), address: address.0 }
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
            let new = change(old)?;
            let found = paged_in(task, || programs.compare_exchange(self.address.0, old, new))?;
            if found == old {
                return Ok(old);
            }
            old = found;
        }
    }
}
