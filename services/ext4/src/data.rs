//! The contents of regular files. They are never cached here, and never journalled.
//!
//! Whole blocks move between the caller's lease and the disk without a copy. Part of a block goes
//! through the volume's scratch block.

use crate::bytes::ZEROS;
use crate::inode::{EXTENTS, Inode};
use crate::mapping::{Backing, Contents, END};
use crate::volume::{Volume, damage};
use core::ops::Range;
use mortise_interfaces::volumes::{Allocation, Region};
use mortise_service::{Error, PAGE_BYTES, Result, Sink, Source};

/// The first part of a read.
pub enum Piece {
    /// This many bytes have been filled in.
    Filled(usize),
    /// The caller reads this many from the disk, which it can do without the volume's lock.
    OnDisk { offset: u64, bytes: usize },
}

impl Volume {
    pub fn read_scratch(&mut self, block: u64) -> Result<()> {
        self.device.read(block * self.layout.block_size(), (&mut self.scratch[..]).into())
    }

    pub fn write_scratch(&mut self, block: u64) -> Result<()> {
        self.data_in_flight = true;
        self.device.write(block * self.layout.block_size(), self.scratch[..].into())
    }

    /// The end of a range, or `FBIG` if the file cannot reach it.
    pub fn end_of(&self, inode: &Inode, offset: u64, bytes: u64) -> Result<u64> {
        let limit = self.max_bytes(inode.raw.flags.get());
        offset.checked_add(bytes).filter(|&end| end <= limit).ok_or(Error::FBIG)
    }

    /// Starts on a read of at least one byte.
    pub fn read_piece(&mut self, file: u32, offset: u64, into: Sink<'_>) -> Result<Piece> {
        let (inode, size) = (self.regular_file(file)?, self.layout.block_size());
        if offset >= inode.bytes {
            return self.fill_with_zeros(into);
        }
        let (run, skipped) = (self.map(&inode, offset / size)?, offset % size);
        let bytes = (run.blocks * size - skipped).min(inode.bytes - offset).min(into.len() as u64);
        let Backing::Written(block) = run.backing else {
            return self.fill_with_zeros(into.take(bytes as usize));
        };
        if skipped == 0 && bytes >= size {
            return Ok(Piece::OnDisk {
                offset: block * size,
                bytes: (bytes / size * size) as usize,
            });
        }
        self.read_scratch(block)?;
        let part = &self.scratch[skipped as usize..size.min(skipped + bytes) as usize];
        self.device.cx.copy_all(into, part).map(|()| Piece::Filled(part.len()))
    }

    fn fill_with_zeros(&self, mut into: Sink<'_>) -> Result<Piece> {
        for done in (0..into.len()).step_by(PAGE_BYTES) {
            let zeros = &ZEROS[..PAGE_BYTES.min(into.len() - done)];
            self.device.cx.copy_all(into.reborrow().skip(done), zeros)?;
        }
        Ok(Piece::Filled(into.len()))
    }

    pub fn write(&mut self, file: u32, mut offset: u64, mut from: Source<'_>) -> Result<()> {
        let (inode, size) = (self.regular_file(file)?, self.layout.block_size());
        self.end_of(&inode, offset, from.len() as u64)?;
        while !from.is_empty() {
            let (free, (is_claimed, _)) =
                (self.totals.free_blocks, self.reservations.at(file, offset / size));
            let bytes = self.change(|volume| volume.write_piece(file, offset, from))?;
            self.reservations.release(file, offset / size..(offset + bytes).div_ceil(size));
            if !is_claimed {
                self.reservations.spend_inherited(free.saturating_sub(self.totals.free_blocks));
            }
            (offset, from) = (offset + bytes, from.skip(bytes as usize));
        }
        // The last page was reserved whole, and has been written as far as the file goes.
        if offset >= inode.bytes {
            let page_end = offset.next_multiple_of(PAGE_BYTES as u64);
            self.reservations.release(file, offset.div_ceil(size)..page_end / size);
        }
        Ok(())
    }

    /// Writes one run of whole blocks, or part of one block, and returns how many bytes that was.
    fn write_piece(&mut self, file: u32, offset: u64, from: Source<'_>) -> Result<u64> {
        let (mut inode, size) = (self.regular_file(file)?, self.layout.block_size());
        let (logical, skipped) = (offset / size, offset % size);
        if logical > inode.bytes / size {
            self.zero_tail(&inode)?;
        }
        let whole = if skipped == 0 { from.len() as u64 / size } else { 0 };
        let (blocks, backing) = self.make_writable(&mut inode, logical..logical + whole.max(1))?;
        let bytes = ((blocks.end - blocks.start) * size - skipped).min(from.len() as u64);
        let from = from.take(bytes as usize);
        if whole != 0 {
            self.data_in_flight = true;
            self.device.write(blocks.start * size, from)?;
        } else {
            // How much of the block holds bytes of the file.
            let valid = match backing {
                Backing::Written(_) => inode.bytes.saturating_sub(logical * size).min(size),
                _ => 0,
            };
            if valid > bytes || valid != 0 && skipped != 0 {
                self.read_scratch(blocks.start)?;
            }
            self.scratch[valid as usize..].fill(0);
            self.device.cx.copy_all(&mut self.scratch[skipped as usize..], from)?;
            self.write_scratch(blocks.start)?;
        }
        if offset + bytes > inode.bytes || !matches!(backing, Backing::Written(_)) {
            inode.bytes = inode.bytes.max(offset + bytes);
            self.store(&inode)?;
        }
        Ok(bytes)
    }

    /// Maps the start of `range` as written. Returns its physical blocks, and what was there before.
    fn make_writable(
        &mut self,
        inode: &mut Inode,
        range: Range<u64>,
    ) -> Result<(Range<u64>, Backing)> {
        let (first, run) = (range.start, self.map(inode, range.start)?);
        let count = run.blocks.min(range.end - first);
        let blocks = match run.backing {
            Backing::Written(start) => start..start + count,
            Backing::Unwritten(start) => {
                self.floor = 0;
                self.mark_written(inode, first..first + count, start)?;
                start..start + count
            }
            Backing::Hole => {
                let (is_reserved, alike) = self.reservations.at(inode.number, first);
                if is_reserved || self.reservations.inherited.is_some() {
                    self.floor = 0;
                }
                self.fill(inode, first..first + count.min(alike), Contents::Written)?
            }
        };
        Ok((blocks, run.backing))
    }

    /// Clears the rest of a file's last block. Linux counts on that after a file has shrunk, and a
    /// crash can leave an append there that must not show when it grows.
    pub fn zero_tail(&mut self, inode: &Inode) -> Result<()> {
        self.zero_in_block(
            inode,
            inode.bytes..inode.bytes.next_multiple_of(self.layout.block_size()),
        )
    }

    /// Clears bytes that lie in one block.
    fn zero_in_block(&mut self, inode: &Inode, range: Range<u64>) -> Result<()> {
        let size = self.layout.block_size();
        if !range.is_empty()
            && let Backing::Written(block) = self.map(inode, range.start / size)?.backing
        {
            self.read_scratch(block)?;
            let part = &mut self.scratch[(range.start % size) as usize..]
                [..(range.end - range.start) as usize];
            if part.iter().any(|&byte| byte != 0) {
                part.fill(0);
                self.write_scratch(block)?;
            }
        }
        Ok(())
    }

    pub fn resize(&mut self, file: u32, bytes: u64) -> Result<()> {
        let kept = bytes.div_ceil(self.layout.block_size());
        let is_unfinished = self.change(|volume| {
            let mut inode = volume.regular_file(file)?;
            if bytes > inode.bytes {
                volume.zero_tail(&inode)?;
                inode.bytes = volume.end_of(&inode, 0, bytes)?;
                return volume.store(&inode).map(|()| false);
            }
            inode.bytes = bytes;
            let is_unfinished = !volume.unmap(&mut inode, kept..END)?.is_empty();
            if is_unfinished && inode.raw.links != 0 {
                volume.enlist_orphan(&mut inode);
            }
            volume.store(&inode)?;
            // Clearing bytes cannot be undone, so nothing may fail after it.
            volume.admit()?;
            volume.zero_tail(&inode).map(|()| is_unfinished)
        })?;
        self.reservations.release(file, kept..END);
        match is_unfinished {
            false => Ok(()),
            true if self.inode(file)?.raw.links == 0 => self.unmap_all(file, kept..END),
            // A file that stayed on the list could be put on it twice.
            true => self.reap(file).map_err(|_| self.fail("a truncation")),
        }
    }

    fn unmap_all(&mut self, file: u32, mut range: Range<u64>) -> Result<()> {
        while !range.is_empty() {
            range = self.change(|volume| {
                let mut inode = volume.inode(file)?;
                let rest = volume.unmap(&mut inode, range.clone())?;
                volume.store(&inode).map(|()| rest)
            })?;
        }
        Ok(())
    }

    pub fn allocate(&mut self, file: u32, offset: u64, bytes: u64, how: Allocation) -> Result<()> {
        self.check_writable()?;
        let (inode, size) = (self.regular_file(file)?, self.layout.block_size());
        if how == Allocation::PunchHole {
            let end = offset.saturating_add(bytes).min(END * size);
            return self.punch(&inode, offset.min(end)..end);
        }
        if !inode.has(EXTENTS) {
            return Err(Error::OPNOTSUPP);
        }
        let end = self.end_of(&inode, offset, bytes)?;
        if how == Allocation::Extend && end > inode.bytes {
            self.zero_tail(&inode)?;
        }
        let mut rest = offset / size..if bytes == 0 { 0 } else { end.div_ceil(size) };
        while !rest.is_empty() {
            let blocks = self.change(|volume| {
                let mut inode = volume.inode(file)?;
                let run = volume.map(&inode, rest.start)?;
                let mut blocks = run.blocks.min(rest.end - rest.start);
                if run.backing == Backing::Hole {
                    let new = volume.fill(
                        &mut inode,
                        rest.start..rest.start + blocks,
                        Contents::Unwritten,
                    )?;
                    blocks = new.end - new.start;
                }
                if how == Allocation::Extend {
                    inode.bytes = inode.bytes.max(end.min((rest.start + blocks) * size));
                }
                volume.store(&inode).map(|()| blocks)
            })?;
            self.reservations.release(file, rest.start..rest.start + blocks);
            rest.start += blocks;
        }
        Ok(())
    }

    fn punch(&mut self, inode: &Inode, range: Range<u64>) -> Result<()> {
        let size = self.layout.block_size();
        let head_end = range.start.next_multiple_of(size).min(range.end);
        self.zero_in_block(inode, range.start..head_end)?;
        self.zero_in_block(inode, head_end.max(range.end / size * size)..range.end)?;
        let whole = range.start.div_ceil(size)..range.end / size;
        self.unmap_all(inode.number, whole.clone())?;
        self.reservations.release(inode.number, whole);
        Ok(())
    }

    pub fn seek(&mut self, file: u32, offset: u64, region: Region) -> Result<u64> {
        let (inode, size) = (self.regular_file(file)?, self.layout.block_size());
        let (mut position, mut mapped) = (offset, 0);
        while position < inode.bytes {
            let logical = position / size;
            let (run, (is_reserved, alike)) =
                (self.map(&inode, logical)?, self.reservations.at(file, logical));
            let is_data = is_reserved || matches!(run.backing, Backing::Written(_));
            if is_data == (region == Region::Data) {
                return Ok(position);
            }
            let blocks = run.blocks.min(alike);
            // A map that leads to the same blocks again and again could take hours to walk.
            mapped += u64::from(run.backing != Backing::Hole);
            if mapped > self.layout.blocks {
                return Err(damage!(self, "inode {file} has more blocks than the volume"));
            }
            position = (logical + blocks) * size;
        }
        if region == Region::Hole && offset < inode.bytes {
            Ok(inode.bytes)
        } else {
            Err(Error::NXIO)
        }
    }
}
