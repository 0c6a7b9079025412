//! The bytes of regular files.
//!
//! No page lies wholly past the end of a file, and the rest of its last page is zero, unless a
//! mapping has stored there.

use crate::node::{Node, State};
use mortise_interfaces::files::Seals;
use mortise_service::system::Frame;
use mortise_service::{Context, Error, MutexGuard, PAGE_BYTES, Result, Sink, Source};

/// The largest file, and the largest offset.
pub const MAX_FILE_BYTES: u64 = i64::MAX as u64;
const PAGE: u64 = PAGE_BYTES as u64;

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

/// A regular file, locked.
pub struct Contents<'a> {
    cx: &'a Context,
    node: &'a Node,
    state: MutexGuard<'a, State>,
}

impl<'a> Contents<'a> {
    pub fn lock(cx: &'a Context, node: &'a Node) -> Self {
        Self { cx, node, state: node.lock(cx) }
    }

    pub fn bytes(&self) -> u64 {
        self.state.bytes
    }

    pub fn read(&mut self, offset: u64, into: Sink<'_>) -> Result<usize> {
        self.state.attributes.note_read(self.cx);
        gather(self.cx, into, self.bytes().saturating_sub(offset), |done| {
            let at = offset + done as u64;
            let page = self.state.pages.get(at / PAGE).map_or_else(zeros, Source::frame);
            page.skip((at % PAGE) as usize)
        })
    }

    pub fn write(&mut self, offset: u64, from: Source<'_>) -> Result<usize> {
        if from.is_empty() {
            return Ok(0);
        }
        let from = from.take(MAX_FILE_BYTES.saturating_sub(offset) as usize);
        if from.is_empty() {
            return Err(Error::FBIG);
        }
        if self.state.seals.intersects(Seals::WRITE | Seals::FUTURE_WRITE) {
            return Err(Error::PERM);
        }
        self.check_size(self.bytes().max(offset + from.len() as u64))?;
        let mut done = 0;
        let outcome = self.store(offset, from, &mut done);
        if done != 0 {
            self.state.bytes = self.bytes().max(offset + done as u64);
            self.note_write();
        }
        outcome.map(|()| done).or_else(|error| {
            // A page may have been added for bytes that never came.
            self.trim();
            cut_short(done, error)
        })
    }

    fn store(&mut self, offset: u64, from: Source<'_>, done: &mut usize) -> Result<()> {
        while *done < from.len() {
            let at = offset + *done as u64;
            let target = Sink::frame(self.fill(at / PAGE)?).skip((at % PAGE) as usize);
            let source = from.skip(*done).take(target.len());
            let copied = self.cx.copy(target, source);
            *done += copied;
            if copied < source.len() {
                return Err(Error::FAULT);
            }
        }
        Ok(())
    }

    pub fn resize(&mut self, bytes: u64) -> Result<()> {
        if bytes > MAX_FILE_BYTES {
            return Err(Error::FBIG);
        }
        self.check_size(bytes)?;
        let kept = bytes.min(self.bytes());
        self.state.bytes = bytes;
        self.trim();
        if !kept.is_multiple_of(PAGE)
            && let Some(last) = self.state.pages.get(kept / PAGE)
        {
            self.cx.copy(Sink::frame(last).skip((kept % PAGE) as usize), zeros());
        }
        self.note_write();
        Ok(())
    }

    /// The frame of `page`, for a mapping.
    pub fn page(&mut self, page: u64) -> Result<Frame> {
        if page < self.bytes().div_ceil(PAGE) { self.fill(page) } else { Err(Error::NXIO) }
    }

    /// Where `SEEK_DATA` leads.
    pub fn next_data(&self, offset: u64) -> Result<u64> {
        let page = self.state.pages.present_from(offset / PAGE).next();
        page.map(|page| offset.max(page * PAGE)).filter(|&at| at < self.bytes()).ok_or(Error::NXIO)
    }

    /// Where `SEEK_HOLE` leads. The end of the file counts as one.
    pub fn next_hole(&self, offset: u64) -> Result<u64> {
        if offset >= self.bytes() {
            return Err(Error::NXIO);
        }
        let first = offset / PAGE;
        let present = self.state.pages.present_from(first);
        let solid = present.zip(first..).take_while(|(page, expected)| page == expected).count();
        Ok(((first + solid as u64) * PAGE).clamp(offset, self.bytes()))
    }

    /// Checks that the seals let the file become `bytes` long.
    fn check_size(&self, bytes: u64) -> Result<()> {
        let seal = if bytes < self.bytes() { Seals::SHRINK } else { Seals::GROW };
        if bytes != self.bytes() && self.state.seals.contains(seal) {
            Err(Error::PERM)
        } else {
            Ok(())
        }
    }

    fn fill(&mut self, page: u64) -> Result<Frame> {
        if let Some(frame) = self.state.pages.get(page) {
            return Ok(frame);
        }
        let volume = &self.node.volume;
        let frame = volume.new_frame()?;
        self.state.pages.insert(page, frame).inspect_err(|_| volume.release_frame(frame))?;
        Ok(frame)
    }

    fn trim(&mut self) {
        let end = self.bytes().div_ceil(PAGE);
        self.state.pages.remove_from(end, |frame| self.node.volume.release_frame(frame));
    }

    fn note_write(&mut self) {
        self.state.attributes.note_write(self.cx.date().into());
        if self.cx.caller.identity.user != 0 {
            self.state.attributes.drop_privileges();
        }
    }
}
