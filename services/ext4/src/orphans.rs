//! Files whose freeing the next mount must finish, if this one cannot.
//!
//! An orphan has lost its last name, or is being cut to its length over several transactions. They
//! form a list from the superblock. Linux may instead have left them in an orphan file, which is
//! emptied here but never added to.

use crate::bytes::{le32, put_le32};
use crate::cache::Role;
use crate::checksum::{Seal, crc32c};
use crate::features::{Compatible, ForWriting};
use crate::inode::Inode;
use crate::mapping::END;
use crate::volume::{State, Volume, damage};
use mortise_interfaces::files::FileKind;
use mortise_service::Result;

/// A block of the orphan file ends with a magic number and a checksum.
const TAIL_BYTES: usize = 8;

pub fn seal(seed: u32, number: u64, block: &[u8]) -> Seal {
    let value = crc32c(seed, &[&number.to_le_bytes(), &block[..block.len() - TAIL_BYTES]]);
    Seal { offset: block.len() - 4, value }
}

impl Volume {
    /// Puts an inode on the list. The caller stores it.
    pub fn enlist_orphan(&mut self, inode: &mut Inode) {
        inode.raw.next_orphan.set(core::mem::replace(&mut self.totals.first_orphan, inode.number));
    }

    /// Takes an inode off the list. The caller stores it.
    pub fn delist_orphan(&mut self, inode: &mut Inode) -> Result<()> {
        let next = core::mem::take(&mut inode.raw.next_orphan);
        let mut number = self.totals.first_orphan;
        if number == inode.number {
            self.totals.first_orphan = next.get();
            return Ok(());
        }
        for _ in 0..self.layout.inodes.saturating_sub(self.totals.free_inodes) {
            if number == 0 {
                break;
            }
            let mut before = self.inode(number)?;
            number = before.raw.next_orphan.get();
            if number == inode.number {
                before.raw.next_orphan = next;
                return self.store(&before);
            }
        }
        Err(damage!(self, "inode {} is missing from the orphan list", inode.number))
    }

    pub fn forget(&mut self, number: u32) -> Result<()> {
        self.reservations.release(number, 0..END);
        if self.state == State::Writable && self.inode(number)?.raw.links == 0 {
            self.reap(number)?;
        }
        Ok(())
    }

    /// Frees an orphan, or what it has past its end if it has a name, and takes it off the list.
    pub fn reap(&mut self, number: u32) -> Result<()> {
        let mut from = 0;
        while from < END {
            from = self.change(|volume| {
                let mut inode = volume.inode(number)?;
                let kept = if inode.raw.links == 0 { 0 } else { inode.bytes };
                let start = from.max(kept.div_ceil(volume.layout.block_size()));
                let rest = if inode.has_blocks() {
                    volume.unmap(&mut inode, start..END)?
                } else {
                    END..END
                };
                if rest.is_empty() {
                    volume.delist_orphan(&mut inode)?;
                    if inode.raw.links == 0 {
                        return volume.destroy(inode).map(|()| END);
                    }
                }
                volume.store(&inode).map(|()| rest.start)
            })?;
        }
        Ok(())
    }

    fn destroy(&mut self, mut inode: Inode) -> Result<()> {
        self.release_xattr_block(&mut inode)?;
        self.free_inode(&inode)?;
        // An inode that is all zeros needs no checksum.
        self.slot_mut(inode.number)?.fill(0);
        Ok(())
    }

    pub fn reap_orphans(&mut self) -> Result<()> {
        // Reaping clears an inode's link to the next, so even a list with a loop comes to an end.
        while self.totals.first_orphan != 0 {
            let inode = self.inode(self.totals.first_orphan)?;
            if inode.kind == FileKind::Regular && inode.raw.links != 0 {
                self.zero_tail(&inode)?;
            }
            self.reap(inode.number)?;
        }
        Ok(())
    }

    /// Reaps the orphans that have names. The others are still open.
    pub fn finish_truncations(&mut self) -> Result<()> {
        let mut number = self.totals.first_orphan;
        for _ in 0..self.layout.inodes.saturating_sub(self.totals.free_inodes) {
            if number == 0 {
                break;
            }
            let inode = self.inode(number)?;
            if inode.raw.links != 0 {
                self.reap(number)?;
            }
            number = inode.raw.next_orphan.get();
        }
        Ok(())
    }

    /// Reaps what an earlier mount has left, the first time that the volume is writable.
    pub fn reap_old_orphans(&mut self) -> Result<()> {
        if !self.has_old_orphans {
            return Ok(());
        }
        self.reap_orphans()?;
        if self.layout.compatible.contains(Compatible::ORPHAN_FILE)
            && self.layout.for_writing.contains(ForWriting::ORPHAN_PRESENT)
        {
            self.empty_orphan_file()?;
        }
        self.has_old_orphans = false;
        Ok(())
    }

    fn empty_orphan_file(&mut self) -> Result<()> {
        let file = self.any_inode(self.layout.orphan_file)?;
        let role = Role::Orphans { seed: file.seed };
        for logical in 0..(file.bytes / self.layout.block_size()).min(self.layout.blocks) {
            let block = self.map_solid(&file, logical)?;
            for offset in (0..self.layout.block_bytes - TAIL_BYTES).step_by(4) {
                let number @ 1.. = le32(self.block(block, role)?, offset) else { continue };
                self.change(|volume| {
                    let mut inode = volume.inode(number)?;
                    put_le32(volume.block_mut(block, role)?, offset, 0);
                    volume.enlist_orphan(&mut inode);
                    volume.store(&inode)
                })?;
                self.reap_orphans()?;
            }
        }
        self.change(|volume| {
            volume.superblock_mut()?.for_writing &= !ForWriting::ORPHAN_PRESENT.bits();
            Ok(())
        })
    }
}
