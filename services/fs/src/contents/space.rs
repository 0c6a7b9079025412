//! The length of a regular file, and which parts of it take space.

use super::{Contents, PAGE, zeros};
use core::ops::Range;
use mortise_interfaces::files::{Seals, SpaceChange};
use mortise_interfaces::volumes::{Allocation, InodeFlags, Region};
use mortise_service::{Error, Result, Sink};

impl Contents<'_> {
    pub fn resize(&mut self, bytes: u64) -> Result<()> {
        if bytes > self.node.volume.max_file_bytes() {
            return Err(Error::FBIG);
        }
        self.state.attributes.check_unprotected()?;
        self.check_size(bytes)?;
        self.drop_privileges()?;
        if let Some((disk, inode)) = self.node.on_disk() {
            disk.session
                .change(self.cx, inode, |service, file| service.resize(self.cx, file, bytes))?;
            self.state.disk.note_length(bytes);
        }
        let old = core::mem::replace(&mut self.state.bytes, bytes);
        if bytes <= old {
            self.discard(bytes.div_ceil(PAGE)..u64::MAX);
        }
        let kept = bytes.min(old);
        self.zero(kept..kept.next_multiple_of(PAGE));
        self.note_write();
        Ok(())
    }

    /// Serves `fallocate`, for a range that is not empty.
    pub fn change_space(&mut self, range: Range<u64>, how: SpaceChange) -> Result<()> {
        if range.end > self.node.volume.max_file_bytes() {
            return Err(Error::FBIG);
        }
        let (clears, allocation) = match how {
            SpaceChange::Allocate => (false, Some(Allocation::Extend)),
            SpaceChange::AllocateBeyond => (false, Some(Allocation::KeepSize)),
            SpaceChange::Zero => (true, Some(Allocation::Extend)),
            SpaceChange::ZeroBeyond => (true, Some(Allocation::KeepSize)),
            SpaceChange::PunchHole => (true, None),
        };
        if clears && allocation.is_some() && self.node.volume.disk.is_none() {
            return Err(Error::OPNOTSUPP);
        }
        if clears && self.state.seals.intersects(Seals::WRITE | Seals::FUTURE_WRITE) {
            return Err(Error::PERM);
        }
        if clears || self.state.attributes.flags.contains(InodeFlags::IMMUTABLE) {
            self.state.attributes.check_unprotected()?;
        }
        if allocation.is_some() {
            self.check_size(self.bytes().max(range.end))?;
        }
        self.drop_privileges()?;
        // From here on the volume and the cache agree on the length, and on what is a hole.
        self.write_all()?;
        if clears {
            self.allocate_on_disk(&range, Allocation::PunchHole)?;
            let whole = range.start.div_ceil(PAGE)..range.end / PAGE;
            self.zero(range.start..range.end.min(whole.start * PAGE));
            self.zero(range.start.max(whole.end * PAGE)..range.end);
            self.discard(whole);
        }
        match allocation {
            Some(how) if self.node.volume.disk.is_some() => self.allocate_on_disk(&range, how)?,
            Some(_) => self.allocate_in_memory(range.start / PAGE..range.end.div_ceil(PAGE))?,
            None => {}
        }
        if allocation == Some(Allocation::Extend) && range.end > self.bytes() {
            self.state.bytes = range.end;
            if self.node.volume.disk.is_some() {
                self.state.disk.note_length(range.end);
            }
        }
        self.note_write();
        Ok(())
    }

    fn allocate_on_disk(&mut self, range: &Range<u64>, how: Allocation) -> Result<()> {
        let Some((disk, inode)) = self.node.on_disk() else { return Ok(()) };
        self.state.disk.sectors = None;
        disk.session.change(self.cx, inode, |service, file| {
            service.allocate(self.cx, file, range.start, range.end - range.start, how)
        })
    }

    /// After a failure, no page past the end of the file is kept.
    fn allocate_in_memory(&mut self, mut pages: Range<u64>) -> Result<()> {
        let present = self.state.pages.present_from(pages.start);
        let present = present.take_while(|&page| page < pages.end).count() as u64;
        if !self.node.volume.has_room_for(pages.end - pages.start - present) {
            return Err(Error::NOSPC);
        }
        let outcome = pages.try_for_each(|page| match self.state.pages.get(page) {
            Some(_) => Ok(()),
            None => self.add_page(page).map(drop),
        });
        outcome.inspect_err(|_| self.discard(self.bytes().div_ceil(PAGE)..u64::MAX))
    }

    /// Clears a range within one page, if that is present.
    pub(super) fn zero(&self, range: Range<u64>) {
        if let Some(frame) = self.state.pages.get(range.start / PAGE).filter(|_| !range.is_empty())
        {
            let target = Sink::frame(frame).skip((range.start % PAGE) as usize);
            self.cx.copy(target, zeros().take((range.end - range.start) as usize));
        }
    }

    /// Where `SEEK_DATA` or `SEEK_HOLE` leads. The end of the file counts as a hole.
    pub fn seek(&mut self, offset: u64, region: Region) -> Result<u64> {
        if offset >= self.bytes() {
            return Err(Error::NXIO);
        }
        if let Some((disk, inode)) = self.node.on_disk() {
            self.write_all()?;
            let cx = self.cx;
            let found =
                disk.session.ask(cx, inode, |service, file| service.seek(cx, file, offset, region));
            return Ok(found?.clamp(offset, self.bytes()));
        }
        let first = offset / PAGE;
        let mut present = self.state.pages.present_from(first);
        if region == Region::Data {
            let data = present.next().map(|page| offset.max(page * PAGE));
            return data.filter(|&at| at < self.bytes()).ok_or(Error::NXIO);
        }
        let solid = present.zip(first..).take_while(|(page, expected)| page == expected).count();
        Ok(((first + solid as u64) * PAGE).clamp(offset, self.bytes()))
    }
}
