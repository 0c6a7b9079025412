//! What a driver reaches directly: its arena, and in a process its devices' registers.

use super::{Protection, Unit};
use crate::arch::Entry;
use crate::memory::{PAGE, PhysAddr, READ_WRITE, Uncached, frames};
use mortise_abi::layout::{DEVICE_WINDOW, MAX_ARENA_BYTES, OBJECTS_OFFSET};
use mortise_service::system::Aperture;
use mortise_service::{Error, Result};

impl Unit {
    pub fn arena(&self) -> Option<Aperture> {
        self.arena.get().copied()
    }

    /// Where its heap must end, and its arena begins.
    pub(super) fn heap_end(&self) -> u64 {
        self.base() + OBJECTS_OFFSET - self.arena().map_or(0, |arena| arena.bytes)
    }

    /// Returns the arena's address in the unit, and its physical one.
    pub fn map_arena(&self, bytes: u64) -> Result<(u64, u64)> {
        if bytes == 0 || !bytes.is_multiple_of(PAGE) || bytes > MAX_ARENA_BYTES as u64 {
            return Err(Error::INVAL);
        }
        let set_aside =
            || frames::set_aside(bytes).map(|start| Aperture { address: start.0, bytes });
        let arena = self.arena.try_call_once(set_aside)?;
        if arena.bytes != bytes {
            return Err(Error::INVAL);
        } else if self.is_kernel() {
            return Ok((PhysAddr(arena.address).direct::<u8>() as u64, arena.address));
        }
        for offset in (0..bytes).step_by(PAGE as usize) {
            let (address, frame) = (self.heap_end() + offset, PhysAddr(arena.address + offset));
            frames::share(frame);
            self.space().map(address, frame, self.owner(), READ_WRITE)?;
            // The heap had grown this far already.
            if self.translate(address, READ_WRITE) != Some(frame) {
                return Err(Error::NOMEM);
            }
        }
        Ok((self.heap_end(), arena.address))
    }

    /// These pages are outside the unit's slot, so they are never lent, counted or unmapped.
    pub fn map_uncached(
        &self,
        Aperture { address, bytes }: Aperture,
        kind: Uncached,
    ) -> Result<()> {
        let fits = address.is_multiple_of(PAGE) && address + bytes < DEVICE_WINDOW;
        if !fits || !matches!(self.protection(), Protection::Process(_)) {
            return Err(Error::PERM);
        }
        (address..address + bytes).step_by(PAGE as usize).try_for_each(|page| {
            self.space()
                .insert(DEVICE_WINDOW + page, Entry::uncached(PhysAddr(page), kind))
                .map(drop)
        })
    }
}
