//! Moving pages between the cache and a disk: read-ahead, write-back and eviction.
//!
//! Space is reserved before a page becomes dirty, so write-back never finds the disk full. A page
//! that cannot be written fails the next `fsync` of each open file. It becomes clean all the same,
//! unless only memory was lacking.

use super::{Contents, PAGE};
use crate::disk::Mark;
use crate::node::Node;
use core::ops::Range;
use mortise_interfaces::volumes::{Attributes, MAX_TRANSFER_BYTES, Update};
use mortise_service::system::Frame;
use mortise_service::{Context, Error, PAGE_BYTES, Result, Sink, Source};

/// The most pages in one call to the volume.
pub const TRANSFER_PAGES: u64 = (MAX_TRANSFER_BYTES / PAGE_BYTES) as u64;

/// What a miss reads if it does not continue the one before.
const FIRST_WINDOW_PAGES: u64 = 4;

/// How many pages' worth of a file eviction looks at under one hold of its lock.
const SWEEP_PAGES: u64 = 256;

/// What the cache knows of a file's copy on a disk. In memory, it stays empty.
#[derive(Default)]
pub struct OnDisk {
    /// The length there. If the file is longer, its last page is dirty.
    bytes: u64,
    /// The space that it takes, unless that may have changed.
    pub sectors: Option<u64>,
    /// Whether the volume may hold reservations for it.
    pub reserved: bool,
    /// How often write-back has failed, and why it last did.
    pub failures: Option<(u32, Error)>,
    /// The pages that the last miss read.
    window: Range<u64>,
}

impl OnDisk {
    pub fn new(attributes: &Attributes) -> Self {
        Self { bytes: attributes.bytes, sectors: Some(attributes.sectors), ..Self::default() }
    }

    pub(super) fn note_length(&mut self, bytes: u64) {
        (self.bytes, self.sectors) = (bytes, None);
    }
}

impl Contents<'_> {
    /// Whether the disk has any of `page`.
    pub(super) fn is_on_disk(&self, page: u64) -> bool {
        page < self.state.disk.bytes.div_ceil(PAGE)
    }

    pub(super) fn mark_dirty(&mut self, page: u64) {
        if self.node.volume.disk.is_some() {
            self.state.pages.mark_dirty(page);
        }
    }

    /// Reads the absent page `first`, and more after it: the rest of the `wanted`, or twice as many
    /// as last time if the file is being read in order.
    pub(super) fn read_in(&mut self, first: u64, wanted: u64) -> Result<()> {
        let Some((disk, inode)) = self.node.on_disk() else { return Ok(()) };
        let last = &self.state.disk.window;
        let ahead = if last.end == first { 2 * (last.end - last.start) } else { 0 };
        let count = (first..first + wanted.max(ahead).clamp(FIRST_WINDOW_PAGES, TRANSFER_PAGES))
            .take_while(|&page| self.is_on_disk(page) && self.state.pages.get(page).is_none())
            .count();
        let buffer = &mut disk.read_buffer.lock(self.cx)[..count * PAGE_BYTES];
        disk.session.ask(self.cx, inode, |service, file| {
            service.read(self.cx, file, first * PAGE, (&mut *buffer).into())
        })?;
        self.state.disk.window = first..first + count as u64;
        for (page, bytes) in (first..).zip(buffer.chunks(PAGE_BYTES)) {
            match self.add_page(page) {
                Ok(frame) => self.cx.copy(Sink::frame(frame), bytes),
                Err(error) if page == first => return Err(error),
                Err(_) => break,
            };
        }
        Ok(())
    }

    /// Brings in the first pages of `pages` that are absent, and returns where to go on.
    pub fn prefetch(&mut self, mut pages: Range<u64>) -> Result<Option<u64>> {
        let end = pages.end;
        let absent = pages.find(|&page| self.state.pages.get(page).is_none());
        let Some(first) = absent.filter(|&page| self.is_on_disk(page)) else { return Ok(None) };
        self.read_in(first, end - first).map(|()| Some(first + 1))
    }

    /// Sets space aside for a write of `bytes`, or of as many as fit in its first page, and returns
    /// for how many.
    pub(super) fn reserve(&mut self, offset: u64, bytes: usize) -> Result<usize> {
        let Some((disk, inode)) = self.node.on_disk() else { return Ok(bytes) };
        let mut pages = offset / PAGE..(offset + bytes as u64).div_ceil(PAGE);
        if pages.all(|page| self.state.pages.is_dirty(page)) {
            return Ok(bytes);
        }
        (self.state.disk.reserved, self.state.disk.sectors) = (true, None);
        // The write-back that follows a restart of the volume must wait for these pages too.
        self.node.mark(Mark::Dirty);
        let reserve =
            |bytes| disk.session.reserve(self.cx, inode, offset, bytes as u64).map(|()| bytes);
        let first_page = PAGE_BYTES - (offset % PAGE) as usize;
        match reserve(bytes) {
            Err(Error::NOSPC) if first_page < bytes => reserve(first_page),
            outcome => outcome,
        }
    }

    /// Writes the first run of dirty pages in `range`, and returns where it ended.
    fn write_run(&mut self, range: Range<u64>) -> Option<u64> {
        let (disk, inode) = self.node.on_disk()?;
        let first = self.state.pages.next_dirty(range.start).filter(|&page| page < range.end)?;
        let mut run = first..first + TRANSFER_PAGES;
        run.end = run.clone().find(|&page| !self.state.pages.is_dirty(page)).unwrap_or(run.end);
        self.recall(run.clone());
        let end = self.bytes().min(run.end * PAGE);
        if end == self.bytes() {
            self.zero(end..end.next_multiple_of(PAGE));
        }
        let length = end.saturating_sub(first * PAGE) as usize;
        let buffer = &mut disk.write_buffer.lock(self.cx)[..length];
        for (page, bytes) in run.clone().zip(buffer.chunks_mut(PAGE_BYTES)) {
            self.state.pages.get(page).map(|frame| self.cx.copy(bytes, Source::frame(frame)));
        }
        let (cx, from) = (self.cx, buffer[..].into());
        match disk
            .session
            .change(cx, inode, |service, file| service.write(cx, file, first * PAGE, from))
        {
            Ok(()) => {
                let bytes = end.max(self.state.disk.bytes);
                self.state.disk.note_length(bytes);
            }
            Err(Error::NOMEM) => {
                self.note_failure(Error::NOMEM);
                return Some(run.end);
            }
            Err(error) => self.note_failure(error),
        }
        run.clone().for_each(|page| self.state.pages.mark_clean(page));
        Some(run.end)
    }

    /// Ends the mappings of one run of pages, so that a later store faults and dirties its page.
    fn recall(&mut self, run: Range<u64>) {
        let (mut frames, mut count) = ([Frame::new(0, 0); TRANSFER_PAGES as usize], 0);
        for page in run.clone() {
            if let Some(page) = self.state.pages.get_mut(page).filter(|page| page.lent) {
                frames[count] = page.frame;
                count += 1;
            }
        }
        if count == 0 {
            return;
        }
        self.cx.recall(&mut frames[..count]);
        count = 0;
        for page in run {
            if let Some(page) = self.state.pages.get_mut(page).filter(|page| page.lent) {
                (page.frame, page.lent) = (frames[count], false);
                count += 1;
            }
        }
    }

    /// Writes every dirty page without releasing the lock, and fails if one is lost.
    pub(super) fn write_all(&mut self) -> Result<()> {
        let (before, mut next) = (self.state.disk.failures, 0);
        while let Some(end) = self.write_run(next..u64::MAX) {
            next = end;
        }
        match self.state.disk.failures {
            Some((_, error)) if self.state.disk.failures != before => Err(error),
            _ => Ok(()),
        }
    }

    /// Writes the times, which are the only attributes that the cache changes on its own.
    fn write_times(&mut self) {
        let Some((disk, inode)) = self.node.on_disk() else { return };
        let file = &self.state.attributes;
        let update = Update {
            accessed: Some(file.accessed),
            modified: Some(file.modified),
            changed: Some(file.changed),
            ..Update::default()
        };
        match disk
            .session
            .change(self.cx, inode, |service, file| service.update(self.cx, file, update))
        {
            // A read can race with a remount, and leave a time that has nowhere to go.
            Ok(()) | Err(Error::ROFS) => {}
            Err(error) => self.note_failure(error),
        }
    }

    fn note_failure(&mut self, error: Error) {
        let earlier = self.state.disk.failures.map_or(0, |(count, _)| count);
        if earlier == 0 {
            let number = self.node.number;
            self.cx.log("fs", format_args!("cannot write inode {number} back: {error}"));
        }
        self.state.disk.failures = Some((earlier.wrapping_add(1), error));
        self.node.on_disk().inspect(|(disk, _)| *disk.failure.lock(self.cx) = Some(error));
    }

    /// Ages some clean pages from `from` on, and frees those that have been used at most once. It
    /// returns how many, and where to go on.
    pub fn evict(&mut self, from: u64) -> (u64, Option<u64>) {
        let Some(first) = self.state.pages.present_from(from).next() else { return (0, None) };
        let before = self.state.pages.count();
        self.release_if(first..first + SWEEP_PAGES, |page, dirty| {
            page.uses = page.uses.saturating_sub(1);
            !dirty && page.uses == 0
        });
        let next = self.state.pages.present_from(first + SWEEP_PAGES).next();
        (before - self.state.pages.count(), next)
    }

    /// Frees the clean pages of `range` that are not mapped.
    pub fn forget(&mut self, range: Range<u64>) {
        if self.node.volume.disk.is_some() {
            self.release_if(range, |page, dirty| !dirty && !page.lent);
        }
    }
}

impl Node {
    /// Hands the pages of `range` that are dirty now to the volume, and then the times. Others can
    /// use the file between one run and the next.
    pub fn write_back(&self, cx: &Context, mut range: Range<u64>) {
        if !self.is(Mark::Dirty) || self.volume.disk.is_none() {
            return;
        }
        let mut contents = Contents::lock(cx, self);
        range.end = range.end.min(contents.bytes().div_ceil(PAGE));
        while let Some(end) = contents.write_run(range.clone()) {
            range.start = end;
            drop(contents);
            contents = Contents::lock(cx, self);
        }
        contents.write_times();
        if contents.state.pages.dirty_count() == 0 {
            self.unmark(Mark::Dirty);
        }
    }
}
