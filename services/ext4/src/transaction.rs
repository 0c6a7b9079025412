//! Operations, which happen wholly or not at all, and the transactions that gather them.
//!
//! A file's data goes straight to the disk, inside the operation that maps it. A commit begins
//! with a flush, so no metadata that is durable points at data that is not.

use crate::bytes::put_le32;
use crate::cache::Role;
use crate::features::Incompatible;
use crate::redo::Commit;
use crate::superblock::{self, Superblock};
use crate::volume::{State, Volume, damage};
use core::slice::SliceIndex;
use mortise_service::{Error, Result};
use zerocopy::FromBytes;

/// A long job ends its operation, and starts another, once that has changed this many blocks.
const STEP_BLOCKS: usize = 32;

impl Volume {
    /// Runs one operation. If it fails, no metadata has changed.
    ///
    /// A commit makes room on the disk, in memory and in the journal, so an operation that lacks
    /// any of them runs once more after one. No commit follows it here: the caller's copy of the
    /// log must have the last operation of a call before the disk does.
    pub fn change<T>(&mut self, mut operation: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        self.check_writable()?;
        let room = self.transaction_room().min(self.cache.capacity());
        let is_large = self.cache.dirty().len() > room / 2 || self.log.is_nearly_full();
        if is_large && self.commit_can_be_cut_short() {
            self.commit()?;
        }
        let mut is_retry = false;
        let value = loop {
            let totals = self.totals;
            self.floor = self.blocks_kept_from_caller();
            let result = operation(self).and_then(|value| self.admit().map(|()| value));
            let error = match result {
                Ok(value) => break value,
                Err(error) => error,
            };
            self.cache.undo();
            self.log.undo();
            self.freed.clear();
            self.totals = totals;
            let commit_helps =
                error == Error::NOMEM || error == Error::NOSPC && !self.quarantine.is_empty();
            if is_retry || !commit_helps {
                return Err(error);
            }
            self.commit()?;
            if error == Error::NOMEM {
                self.cache.evict_clean_blocks();
            }
            is_retry = true;
        };
        self.cache.keep();
        self.log.keep();
        self.freed.drain(..).for_each(|range| self.cache.discard(range));
        Ok(value)
    }

    /// Whether the journal or the caller's log could finish a commit that began now.
    fn commit_can_be_cut_short(&self) -> bool {
        self.journal.is_some() || !self.log.is_ahead_of_copy()
    }

    /// Whether the current operation has done enough of a long job.
    pub fn step_is_full(&self) -> bool {
        self.cache.touched() >= STEP_BLOCKS || self.freed.len() >= 16 * STEP_BLOCKS
    }

    /// Logs the current operation, and makes sure that a commit with it will need no more memory
    /// or room.
    pub fn admit(&mut self) -> Result<()> {
        if self.cache.touched() != 0 && !self.cache.is_dirty(self.layout.first_block) {
            self.superblock_mut()?;
        }
        if self.cache.dirty().len() > self.transaction_room() {
            return Err(Error::NOMEM);
        }
        self.log.record(&self.cache, &self.freed, self.totals.first_orphan)
    }

    fn transaction_room(&self) -> usize {
        self.journal.as_ref().map_or(usize::MAX, |journal| journal.room())
    }

    pub fn superblock(&mut self) -> Result<&Superblock> {
        let block = self.block(self.layout.first_block, Role::Superblock)?;
        let bytes = &block[superblock::OFFSET % block.len()..];
        Superblock::ref_from_prefix(bytes).map(|(superblock, _)| superblock).or(Err(Error::IO))
    }

    /// The superblock, to be changed. A commit fills in the totals.
    pub fn superblock_mut(&mut self) -> Result<&mut Superblock> {
        let bytes = self.block_mut(self.layout.first_block, Role::Superblock)?;
        superblock_in(bytes).ok_or(Error::IO)
    }

    /// Whether anything is not yet durable.
    fn needs_commit(&self) -> bool {
        self.state == State::Writable && (self.data_in_flight || !self.cache.dirty().is_empty())
    }

    /// Makes everything so far durable.
    pub fn commit(&mut self) -> Result<()> {
        if self.state == State::Failed {
            return Err(Error::IO);
        }
        if self.needs_commit() {
            self.write_transaction().map_err(|_| self.fail("a commit"))?;
            self.cache.mark_clean();
            self.data_in_flight = false;
        }
        for (group, _) in self.quarantine.drain() {
            self.next_block = self.next_block.min(self.layout.blocks_of(group).start);
            self.releases += 1;
        }
        Ok(())
    }

    /// Stops writing, which leaves the disk as a crash would.
    pub fn fail(&mut self, job: &str) -> Error {
        self.state = State::Failed;
        damage!(self, "{job} failed, so the volume takes no more changes")
    }

    fn write_transaction(&mut self) -> Result<()> {
        self.cache.sort_dirty();
        if self.cache.dirty().is_empty() {
            return self.device.flush();
        }
        let commit = self.log.follows.next(self.cache.dirty().len() * self.layout.block_bytes);
        self.seal_dirty_blocks()?;
        if self.journal.is_some() {
            self.seal_superblock(commit)?;
        }
        match &mut self.journal {
            Some(journal) => {
                journal.commit(&self.device, &mut self.batch, &self.cache)?;
                self.write_home(..)?;
            }
            None => self.write_without_journal(commit)?,
        }
        self.log.restart(commit);
        Ok(())
    }

    /// The superblock, which is the first dirty block, goes last. Until then the caller's log still
    /// applies, and mends whatever a death leaves half written, unless it lacks some of it.
    fn write_without_journal(&mut self, commit: Commit) -> Result<()> {
        if self.data_in_flight {
            self.device.flush()?;
        }
        if !self.commit_can_be_cut_short() && self.cache.dirty().len() > 1 {
            self.seal_superblock(self.log.follows.unfinished())?;
            self.write_home(..1)?;
        }
        self.write_home(1..)?;
        self.seal_superblock(commit)?;
        self.write_home(..1)?;
        self.device.flush()
    }

    /// Writes a part of the list of dirty blocks.
    fn write_home(&mut self, part: impl SliceIndex<[u64], Output = [u64]>) -> Result<()> {
        for (number, bytes) in self.cache.contents(&self.cache.dirty()[part]) {
            self.batch.add(&self.device, number)?.copy_from_slice(bytes);
        }
        self.batch.finish(&self.device)
    }

    /// Checksums wait for the commit, since a block is often changed many times before it.
    fn seal_dirty_blocks(&mut self) -> Result<()> {
        for index in 0..self.cache.dirty().len() {
            let number = self.cache.dirty()[index];
            let Some(block) = self.cache.get(number) else { continue };
            let role = block.role;
            if let Ok(Some(seal)) = role.seal(&self.layout, number, &block.bytes) {
                put_le32(&mut block.bytes, seal.offset, seal.value);
            } else {
                self.seal_bitmap(number, role)?;
            }
        }
        Ok(())
    }

    fn seal_superblock(&mut self, Commit(written_kib): Commit) -> Result<()> {
        let now = self.now().seconds as u32;
        let block = self.cache.get(self.layout.first_block).ok_or(Error::IO)?;
        let raw = superblock_in(&mut block.bytes).ok_or(Error::IO)?;
        raw.free_blocks.set(self.totals.free_blocks as u32);
        if self.layout.incompatible.contains(Incompatible::WIDE) {
            raw.free_blocks_high.set((self.totals.free_blocks >> 32) as u32);
        }
        raw.free_inodes.set(self.totals.free_inodes);
        raw.first_orphan.set(self.totals.first_orphan);
        raw.written.set(now);
        raw.written_kib.set(written_kib);
        raw.seal();
        Ok(())
    }
}

fn superblock_in(block: &mut [u8]) -> Option<&mut Superblock> {
    let offset = superblock::OFFSET % block.len();
    Superblock::mut_from_prefix(&mut block[offset..]).ok().map(|(superblock, _)| superblock)
}
