//! The bytes of regular files.
//!
//! The rest of a file's last page is zero, unless a mapping has stored there. In memory, a page that
//! is absent is a hole; on a disk, it has to be read. No copy ever waits for a program's page, so
//! nothing that holds a file's lock waits for the pager.

mod space;
mod stored;

pub use stored::{OnDisk, TRANSFER_PAGES};

use crate::cache::Page;
use crate::client::Client;
use crate::disk::Mark;
use crate::node::{Attributes, Node, State};
use core::ops::Range;
use mortise_interfaces::files::Seals;
use mortise_interfaces::pages::Stores;
use mortise_interfaces::processes::Privileges;
use mortise_interfaces::volumes::InodeFlags;
use mortise_service::system::{Frame, MAX_READ_FRAMES};
use mortise_service::{Context, Error, PAGE_BYTES, Result, Sink, Source, WriteGuard};

/// The largest file, and the largest offset.
pub const MAX_FILE_BYTES: u64 = i64::MAX as u64;
pub const PAGE: u64 = PAGE_BYTES as u64;

/// How much of a file on a disk is moved under one hold of its lock. The cache is brought back
/// within its limits between such steps.
const STEP_BYTES: usize = 512 << 10;

/// How many frames are recalled together.
const RECALL_FRAMES: usize = 128;

/// The most [`Page::uses`]. A mapped page starts there, because its later uses are not seen.
const MAX_USES: u8 = 3;

static ZEROS: [u8; PAGE_BYTES] = [0; PAGE_BYTES];

/// A page of zeros to copy from.
pub fn zeros() -> Source<'static> {
    ZEROS[..].into()
}

/// The result of a transfer that `error` stopped after `done` bytes.
pub fn cut_short(done: usize, error: Error) -> Result<usize> {
    if done == 0 { Err(error) } else { Ok(done) }
}

/// Copies the `bytes` that `chunk` supplies, given how many are done, until a copy falls short.
pub fn gather<'a>(
    cx: &Context,
    mut into: Sink<'_>,
    bytes: u64,
    chunk: impl Fn(usize) -> Source<'a>,
) -> Result<usize> {
    let total = bytes.min(into.len() as u64) as usize;
    let mut done = 0;
    while done < total {
        let source = chunk(done).take(total - done);
        let copied = cx.copy(into.reborrow().skip(done), source);
        done += copied;
        if copied < source.len() {
            return cut_short(done, Error::FAULT);
        }
    }
    Ok(done)
}

/// What a read does to the time of last access.
#[derive(Clone, Copy, PartialEq)]
pub enum AccessTime {
    Update,
    Keep,
}

impl Node {
    /// Runs `step` on the locked contents. Frames are found, and dirty pages written, only with
    /// the lock released, so `step` runs again if it fails with `NOMEM` and some can be freed.
    pub fn with_contents<T>(
        &self,
        cx: &Context,
        mut step: impl FnMut(&mut Contents<'_>) -> Result<T>,
    ) -> Result<T> {
        let cache = &self.volume.cache;
        loop {
            let outcome = step(&mut Contents::lock(cx, self));
            if !matches!(outcome, Err(Error::NOMEM)) || !cache.relieve(cx) {
                cache.balance(cx);
                return outcome;
            }
        }
    }

    fn step_bytes(&self) -> usize {
        if self.volume.disk.is_some() { STEP_BYTES } else { usize::MAX }
    }

    /// Makes a short read that changes nothing in `fs`, beside any others; or else gives `None`.
    #[inline(always)]
    pub fn read_unnoticed(
        &self,
        cx: &Context,
        offset: u64,
        into: Sink<'_>,
        time: impl FnOnce() -> AccessTime,
    ) -> Option<Result<usize>> {
        let state = self.inspect(cx);
        if state.attributes.is_unread() && time() == AccessTime::Update {
            return None;
        }
        let (bytes, skipped) = (state.bytes.saturating_sub(offset), (offset % PAGE) as usize);
        let into = into.take(bytes as usize);
        if into.is_empty() {
            return Some(Ok(0));
        }
        // Eviction has nothing more to learn about such a page.
        let frame = |slot: &Option<Page>| {
            slot.filter(|page| page.uses == MAX_USES || self.volume.disk.is_none())
                .map(|it| it.frame)
        };
        let copied =
            match state.pages.slots(offset / PAGE, (skipped + into.len()).div_ceil(PAGE_BYTES))? {
                [only] => cx.read_frames(into, &[frame(only)?], skipped),
                slots => {
                    let mut frames = [Frame::NONE; MAX_READ_FRAMES];
                    let frames = frames.get_mut(..slots.len())?;
                    for (name, slot) in frames.iter_mut().zip(slots) {
                        *name = frame(slot)?;
                    }
                    cx.read_frames(into, frames, skipped)
                }
            };
        Some(cut_short(copied, Error::FAULT))
    }

    /// Lends the pages from `first` on to a mapping that cannot store, beside any others, if that
    /// changes nothing in `fs` and the one at `needed` is there. Otherwise it lists none.
    pub fn lend_unnoticed(
        &self,
        cx: &Context,
        first: u64,
        needed: usize,
        frames: &mut [Frame],
    ) -> bool {
        let state = self.inspect(cx);
        let end = state.bytes.div_ceil(PAGE).min(first + frames.len() as u64);
        let is_unchanged = state.pages.present(first..end).all(|(index, page)| {
            let index = (index - first) as usize;
            frames[index] = page.frame;
            page.lent && page.uses >= if index == needed { MAX_USES } else { 1 }
        });
        let is_lent = is_unchanged && frames[needed] != Frame::NONE;
        if !is_lent {
            frames.fill(Frame::NONE);
        }
        is_lent
    }

    #[inline(never)]
    pub fn read(
        &self,
        cx: &Context,
        offset: u64,
        mut into: Sink<'_>,
        time: AccessTime,
    ) -> Result<usize> {
        let mut done: usize = 0;
        loop {
            let step = self.with_contents(cx, |contents| {
                if time == AccessTime::Update {
                    self.note_read(cx, &mut contents.state.attributes);
                }
                let left = contents.bytes().saturating_sub(offset).min(into.len() as u64) as usize;
                let end = left.min(done.saturating_add(self.step_bytes()));
                contents.load(offset, into.reborrow().take(end), &mut done).map(|()| done >= left)
            });
            match step {
                Ok(true) => return Ok(done),
                Ok(false) => {}
                Err(error) => return cut_short(done, error),
            }
        }
    }

    /// Writes at `offset`, or without one at the end. It returns how much, and where that ended.
    pub fn write(
        &self,
        cx: &Context,
        offset: Option<u64>,
        from: Source<'_>,
    ) -> Result<(usize, u64)> {
        let (mut done, mut end) = (0, offset.unwrap_or(0));
        while done < from.len() {
            let step = self.with_contents(cx, |contents| {
                let (start, mut count) = (offset.map_or(contents.bytes(), |_| end), 0);
                let outcome =
                    contents.write(start, from.skip(done).take(self.step_bytes()), &mut count);
                (done, end) = (done + count, start + count as u64);
                outcome
            });
            if let Err(error) = step {
                return cut_short(done, error).map(|done| (done, end));
            }
        }
        Ok((done, end))
    }
}

/// A file, locked. When the lock is released, the cache learns what has become dirty.
pub struct Contents<'a> {
    cx: &'a Context,
    node: &'a Node,
    state: WriteGuard<'a, State>,
    /// How many pages were dirty when it was locked.
    was_dirty: u64,
}

impl<'a> Contents<'a> {
    pub fn lock(cx: &'a Context, node: &'a Node) -> Self {
        let state = node.lock(cx);
        Self { cx, node, was_dirty: state.pages.dirty_count(), state }
    }

    pub fn bytes(&self) -> u64 {
        self.state.bytes
    }

    /// Fills `into`, whose first `done` bytes are done and whose start is at `offset`.
    fn load(&mut self, offset: u64, mut into: Sink<'_>, done: &mut usize) -> Result<()> {
        let end = (offset + into.len() as u64).div_ceil(PAGE);
        while *done < into.len() {
            let at = offset + *done as u64;
            let (page, skipped) = (at / PAGE, (at % PAGE) as usize);
            let (rest, mut pages) = (into.reborrow().skip(*done), 1);
            let wanted = rest.len();
            let copied = match self.find(page, end - page)? {
                None => self.cx.copy(rest, zeros().skip(skipped)),
                Some(first) => {
                    let mut frames = [first; MAX_READ_FRAMES];
                    pages += self.following(page + 1..end, &mut frames[1..]);
                    self.cx.read_frames(rest, &frames[..pages], skipped)
                }
            };
            *done += copied;
            if copied < wanted.min(pages * PAGE_BYTES - skipped) {
                return Err(Error::FAULT);
            }
        }
        Ok(())
    }

    /// Lists the frames of `pages` up to the first that is absent, and says how many.
    fn following(&mut self, pages: Range<u64>, frames: &mut [Frame]) -> usize {
        let (end, mut count) = (pages.end.min(pages.start + frames.len() as u64), 0);
        if pages.start < end {
            self.state.pages.each_present(pages.start..end, |index, page, _| {
                if index == pages.start + count as u64 {
                    (frames[count], page.uses) = (page.frame, MAX_USES.min(page.uses + 1));
                    count += 1;
                }
            });
        }
        count
    }

    fn write(&mut self, offset: u64, from: Source<'_>, done: &mut usize) -> Result<()> {
        let from = from.take(self.node.volume.max_file_bytes().saturating_sub(offset) as usize);
        if from.is_empty() {
            return Err(Error::FBIG);
        }
        if self.state.seals.intersects(Seals::WRITE | Seals::FUTURE_WRITE)
            || self.state.attributes.flags.contains(InodeFlags::IMMUTABLE)
        {
            return Err(Error::PERM);
        }
        self.check_size(self.bytes().max(offset + from.len() as u64))?;
        self.drop_privileges()?;
        let from = from.take(self.reserve(offset, from.len())?);
        let outcome = self.store(offset, from, done);
        if *done != 0 {
            self.state.bytes = self.bytes().max(offset + *done as u64);
            self.note_write();
        }
        outcome
    }

    fn store(&mut self, offset: u64, from: Source<'_>, done: &mut usize) -> Result<()> {
        while *done < from.len() {
            let at = offset + *done as u64;
            let (page, within) = (at / PAGE, (at % PAGE) as usize);
            let source = from.skip(*done).take(PAGE_BYTES - within);
            // A page that is to be overwritten whole need not be read first.
            let wanted = if source.len() == PAGE_BYTES { 0 } else { 1 };
            let found = self.find(page, wanted)?;
            let frame = found.map_or_else(|| self.add_page(page), Ok)?;
            let copied = self.cx.copy(Sink::frame(frame).skip(within), source);
            let short = copied < source.len();
            if short && found.is_none() && (copied == 0 || self.is_on_disk(page)) {
                self.discard(page..page + 1);
                return Err(Error::FAULT);
            }
            self.mark_dirty(page);
            *done += copied;
            if short {
                return Err(Error::FAULT);
            }
        }
        Ok(())
    }

    /// The frame of `page`, for a mapping. If that can store, the page is dirty until it has been
    /// recalled and written.
    pub fn lend(&mut self, page: u64, stores: Stores) -> Result<Frame> {
        if page >= self.bytes().div_ceil(PAGE) {
            return Err(Error::NXIO);
        }
        let frame = self.find(page, 1)?.map_or_else(|| self.add_page(page), Ok)?;
        let on_disk = self.node.volume.disk.is_some();
        if stores == Stores::Shared && on_disk && !self.state.pages.is_dirty(page) {
            self.reserve(page * PAGE, PAGE_BYTES)?;
            self.mark_dirty(page);
            self.note_write();
        }
        if let Some(page) = self.state.pages.get_mut(page) {
            (page.lent, page.uses) = (true, MAX_USES);
        }
        Ok(frame)
    }

    /// The same for those of the pages from `first` on that can be lent as they are.
    pub fn lend_present(&mut self, first: u64, stores: Stores, frames: &mut [Frame]) {
        let must_be_dirty = stores == Stores::Shared && self.node.volume.disk.is_some();
        let end = self.bytes().div_ceil(PAGE).min(first + frames.len() as u64);
        self.state.pages.each_present(first..end, |index, page, dirty| {
            if dirty || !must_be_dirty {
                (page.lent, page.uses) = (true, page.uses.max(1));
                frames[(index - first) as usize] = page.frame;
            }
        });
    }

    /// The frame of `page`, unless it is a hole. If it has to come from the disk, the caller is
    /// about to use `wanted` pages from there on; with none, it is not read.
    fn find(&mut self, page: u64, wanted: u64) -> Result<Option<Frame>> {
        if wanted != 0 && self.is_on_disk(page) && self.state.pages.get(page).is_none() {
            self.read_in(page, wanted)?;
        }
        Ok(self.state.pages.get_mut(page).map(|page| {
            page.uses = MAX_USES.min(page.uses + 1);
            page.frame
        }))
    }

    /// Gives the absent `page` a frame of zeros.
    fn add_page(&mut self, page: u64) -> Result<Frame> {
        let volume = &self.node.volume;
        let frame = volume.new_frame()?;
        self.state.pages.insert(page, frame).inspect_err(|_| volume.release_frame(frame))?;
        Ok(frame)
    }

    fn discard(&mut self, pages: Range<u64>) {
        self.release_if(pages, |_, _| true);
    }

    /// Frees the pages of `range` that `take` chooses, given whether they are dirty, and takes them
    /// out of every address space.
    fn release_if(&mut self, range: Range<u64>, mut take: impl FnMut(&mut Page, bool) -> bool) {
        let (cx, volume) = (self.cx, &self.node.volume);
        let recall = |frames: &mut [Frame]| {
            cx.recall(frames);
            frames.iter().for_each(|&frame| volume.release_frame(frame));
        };
        let (mut lent, mut count) = ([Frame::new(0, 0); RECALL_FRAMES], 0);
        self.state.pages.remove_if(range, |page, dirty| {
            let taken = take(page, dirty);
            if taken && page.lent {
                lent[count] = page.frame;
                count = (count + 1) % RECALL_FRAMES;
                if count == 0 {
                    recall(&mut lent);
                }
            } else if taken {
                volume.release_frame(page.frame);
            }
            taken
        });
        if count != 0 {
            recall(&mut lent[..count]);
        }
    }

    /// Checks that the seals let the file become `bytes` long.
    fn check_size(&self, bytes: u64) -> Result<()> {
        let seal = if bytes < self.bytes() { Seals::SHRINK } else { Seals::GROW };
        let sealed = bytes != self.bytes() && self.state.seals.contains(seal);
        if sealed { Err(Error::PERM) } else { Ok(()) }
    }

    /// Comes before a change of contents, which takes the set-user and set-group bits away.
    fn drop_privileges(&mut self) -> Result<()> {
        let (client, old) =
            (Client { cx: self.cx, proc: self.node.volume.proc }, self.state.attributes);
        let attributes = Attributes { mode: client.unprivileged_mode(&old), ..old };
        if attributes.mode == old.mode || client.may(Privileges::FSETID) {
            return Ok(());
        }
        self.node.set_attributes(self.cx, &mut self.state, attributes)
    }

    fn note_write(&mut self) {
        self.state.attributes.note_write(self.cx.date().into());
        self.node.mark(Mark::Dirty);
    }
}

impl Drop for Contents<'_> {
    fn drop(&mut self) {
        if self.node.volume.disk.is_some() {
            let pages = &self.state.pages;
            self.node.volume.cache.count_dirty(self.was_dirty, pages.dirty_count());
            if pages.count() == 0 {
                self.node.unmark(Mark::Resident);
            } else {
                self.node.mark(Mark::Resident);
            }
        }
    }
}
