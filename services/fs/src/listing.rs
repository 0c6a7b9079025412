//! Listing an open directory.
//!
//! Its offset counts `.` and `..`, then the entries in memory, and from `END_POSITION` those of
//! the volume's driver. On a disk it is the volume's own.

use crate::contents::{AccessTime, cut_short};
use crate::directory::END_POSITION;
use crate::file::{Data, File};
use crate::node::{Role, State};
use mortise_interfaces::files::{DirectoryRecord, FileKind, Listing};
use mortise_service::{Context, Error, Result, Sink, WriteGuard};

/// The most that is listed from a disk at once. A missing page of the caller makes all of it wasted.
const DISK_BATCH_BYTES: usize = 8 << 10;

/// Collects records, so that one copy carries many.
struct Batch<'a> {
    cx: &'a Context,
    into: Sink<'a>,
    /// The directory's offset, which covers only records that have been copied.
    offset: &'a mut u64,
    copied: usize,
    buffer: [u8; 1024],
    buffered: usize,
    /// The offset after the buffered records.
    next: u64,
}

impl Batch<'_> {
    /// Fails with `INVAL` if the caller has no room for `record`.
    fn add(&mut self, record: DirectoryRecord<'_>) -> Result<()> {
        let length = match record.encode(&mut self.buffer[self.buffered..]) {
            Some(length) => length,
            None => {
                self.flush()?;
                record.encode(&mut self.buffer).ok_or(Error::NAMETOOLONG)?
            }
        };
        if self.copied + self.buffered + length > self.into.len() {
            return Err(Error::INVAL);
        }
        self.buffered += length;
        self.next = record.next;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let records = &self.buffer[..core::mem::take(&mut self.buffered)];
        if !records.is_empty() {
            self.cx.copy_all(self.into.reborrow().skip(self.copied), records)?;
            self.copied += records.len();
            *self.offset = self.next;
        }
        Ok(())
    }
}

impl File {
    pub fn list(&self, cx: &Context, mut into: Sink<'_>) -> Result<Listing> {
        match self.data {
            Data::Directory => {}
            Data::Elsewhere if !self.is_readable() => return Err(Error::BADF),
            _ => return Err(Error::NOTDIR),
        }
        let mut offset = self.offset.lock(cx);
        let start = *offset;
        if let (&Role::Numbered(pid, what), 2..) = (&self.at.node().role, start) {
            return Ok(Listing::Numbered { pid, what, base: 2, next: start - 2 });
        }
        if self.at.node().volume.disk.is_some() {
            return self.list_disk(cx, &mut offset, into).map(Listing::Written);
        }
        let (into, offset) = (into.reborrow(), &mut *offset);
        let mut batch = Batch { cx, into, offset, copied: 0, buffer: [0; _], buffered: 0, next: 0 };
        let listed = self.list_from(cx, start, &mut batch);
        let written = match batch.flush().and(listed) {
            Ok(()) => batch.copied,
            Err(error) => cut_short(batch.copied, error)?,
        };
        Ok(Listing::Written(written))
    }

    fn lock_to_list<'a>(&'a self, cx: &'a Context) -> Result<WriteGuard<'a, State>> {
        let mut state = self.at.node().lock(cx);
        if state.attributes.links == 0 {
            return Err(Error::NOENT);
        }
        if self.access_time() == AccessTime::Update {
            self.at.node().note_read(cx, &mut state.attributes);
        }
        Ok(state)
    }

    fn list_disk(&self, cx: &Context, offset: &mut u64, into: Sink<'_>) -> Result<usize> {
        let (disk, inode) = self.at.node().on_disk().ok_or(Error::NOTDIR)?;
        let _directory = self.lock_to_list(cx)?;
        let buffer = &mut disk.read_buffer.lock(cx)[..into.len().min(DISK_BATCH_BYTES)];
        let listed = disk
            .session
            .ask(cx, inode, |service, at| service.list(cx, at, *offset, (&mut *buffer).into()))?;
        cx.copy_all(into, buffer.get(..listed.bytes).ok_or(Error::IO)?)?;
        *offset = listed.next;
        Ok(listed.bytes)
    }

    fn list_from(&self, cx: &Context, start: u64, batch: &mut Batch<'_>) -> Result<()> {
        let node = self.at.node();
        let state = self.lock_to_list(cx)?;
        let parent = self.at.entry.parent(cx).map_or(node.number, |parent| parent.node.number);
        for (next, name, inode) in [(1, &b"."[..], node.number), (2, b"..", parent)] {
            if start < next {
                batch.add(DirectoryRecord { inode, next, kind: FileKind::Directory, name })?;
            }
        }
        for (position, name, child) in state.children.list_from(start) {
            let (inode, kind) = (child.node.number, child.node.kind);
            batch.add(DirectoryRecord { inode, next: position + 1, kind, name })?;
        }
        drop(state);
        let Some(driver) = &node.volume.driver else { return Ok(()) };
        driver.list(cx, node, start.saturating_sub(END_POSITION), &mut |record| {
            batch.add(DirectoryRecord { next: END_POSITION + record.next, ..record })
        })
    }
}
