//! A process's descriptors.
//!
//! The table's lock is innermost: files are closed only after it has been released.

use super::{Fd, FileRef, OpenFile, OpenFlags};
use crate::Server;
use crate::syscalls::LockOwner;
use core::ops::RangeInclusive;
use mortise_fallible::{Arc, Vec};
use mortise_service::{Context, Error, Mutex, Result};

/// Linux's `fs.nr_open`: no limit lets a table grow past it.
const MAX_DESCRIPTORS: usize = 1 << 20;

/// What `exec` does with a descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnExec {
    /// The new program inherits it.
    Keep,
    /// It is closed.
    Close,
}

impl From<OpenFlags> for OnExec {
    fn from(flags: OpenFlags) -> Self {
        if flags.contains(OpenFlags::CLOSE_ON_EXEC) { Self::Close } else { Self::Keep }
    }
}

/// Where a new descriptor goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// In the lowest free place from this one on.
    From(usize),
    /// Here, closing what was there.
    At(usize),
}

#[derive(Clone)]
struct Slot {
    file: Arc<OpenFile>,
    on_exec: OnExec,
}

#[derive(Default)]
struct Slots {
    all: Vec<Option<Slot>>,
    /// No slot below this is free, so that opening many files does not scan them all each time.
    first_free: usize,
}

impl Slots {
    fn lowest_free(&self, first: usize) -> usize {
        let first = first.max(self.first_free);
        first + self.all.iter().skip(first).take_while(|slot| slot.is_some()).count()
    }

    fn take_if(&mut self, fd: Fd, accept: impl FnOnce(&mut Slot) -> bool) -> Option<Slot> {
        let slot = self.all.get_mut(fd.0 as usize)?.take_if(accept)?;
        self.first_free = self.first_free.min(fd.0 as usize);
        Some(slot)
    }
}

/// A locked table.
#[derive(Clone, Copy)]
pub struct Glance<'a>(&'a [Option<Slot>]);

impl<'a> Glance<'a> {
    #[inline]
    pub fn file(self, fd: Fd) -> Option<&'a OpenFile> {
        self.0.get(fd.0 as usize)?.as_ref().map(|slot| &*slot.file)
    }
}

/// A table of descriptors. Its last user must call [`FdTable::close_all`].
pub struct FdTable {
    shim: &'static Server,
    pub lock_owner: LockOwner,
    slots: Mutex<Slots>,
}

impl FdTable {
    /// A table with nothing open.
    pub fn new(shim: &'static Server) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { shim, lock_owner: LockOwner::default(), slots: Mutex::default() })?)
    }

    /// A table with the same descriptors, for a child.
    pub fn fork(&self, cx: &Context) -> Result<Arc<Self>> {
        // Allocated first, so that no failure leaves references that nobody would close.
        let child = Self::new(self.shim)?;
        let copy = Vec::from_slice(&self.slots.lock(cx).all)?;
        child.slots.lock(cx).all = copy;
        Ok(child)
    }

    /// The file that `fd` names, or `BADF`. It may have been opened with `O_PATH`.
    #[inline]
    pub fn get(&self, cx: &Context, fd: Fd) -> Result<FileRef> {
        let file = self.with_slot(cx, fd, |slot| slot.file.clone())?;
        Ok(FileRef::adopt(self.shim, cx, file))
    }

    /// Runs `look` under the table's lock, with a way to the file behind each descriptor.
    #[inline]
    pub fn glance<T>(&self, cx: &Context, look: impl FnOnce(Glance<'_>) -> T) -> T {
        look(Glance(&self.slots.lock(cx).all))
    }

    /// Gives `file` a descriptor, which must be below `limit`.
    pub fn insert(
        &self,
        cx: &Context,
        file: &FileRef,
        entry: Entry,
        on_exec: OnExec,
        limit: u64,
    ) -> Result<Fd> {
        let mut slots = self.slots.lock(cx);
        let (index, too_high) = match entry {
            Entry::At(index) => (index, Error::BADF),
            Entry::From(first) => (slots.lowest_free(first), Error::MFILE),
        };
        if index >= MAX_DESCRIPTORS || index as u64 >= limit {
            return Err(too_high);
        }
        if index >= slots.all.len() {
            slots.all.resize_with(index + 1, || None)?;
        }
        let replaced = slots.all[index].replace(Slot { file: file.share(), on_exec });
        slots.first_free = slots.lowest_free(0);
        drop(slots);
        self.release(cx, replaced);
        Ok(Fd(index as i32))
    }

    /// What `exec` does with `fd`.
    pub fn on_exec(&self, cx: &Context, fd: Fd) -> Result<OnExec> {
        self.with_slot(cx, fd, |slot| slot.on_exec)
    }

    /// Changes it.
    pub fn set_on_exec(&self, cx: &Context, fd: Fd, on_exec: OnExec) -> Result<()> {
        self.with_slot(cx, fd, |slot| slot.on_exec = on_exec)
    }

    /// One more than the highest descriptor that has been in use.
    pub fn extent(&self, cx: &Context) -> usize {
        self.slots.lock(cx).all.len()
    }

    /// The lowest descriptor in use that is not below `first`.
    pub fn next(&self, cx: &Context, first: usize) -> Option<Fd> {
        let free = self.slots.lock(cx).all.iter().skip(first).position(Option::is_some)?;
        Some(Fd((first + free) as i32))
    }

    /// The descriptors in use within `range`, in order. No lock is held between them.
    pub fn in_use(&self, cx: &Context, range: RangeInclusive<usize>) -> impl Iterator<Item = Fd> {
        let first = self.next(cx, *range.start());
        core::iter::successors(first, |fd| self.next(cx, fd.0 as usize + 1))
            .take_while(move |fd| range.contains(&(fd.0 as usize)))
    }

    /// Closes `fd`.
    pub fn close(&self, cx: &Context, fd: Fd) -> Result<()> {
        let slot = self.slots.lock(cx).take_if(fd, |_| true);
        self.release(cx, Some(slot.ok_or(Error::BADF)?));
        Ok(())
    }

    /// Closes the descriptors that a new program does not inherit.
    pub fn close_on_exec(&self, cx: &Context) {
        for fd in self.in_use(cx, 0..=MAX_DESCRIPTORS) {
            let slot = self.slots.lock(cx).take_if(fd, |slot| slot.on_exec == OnExec::Close);
            self.release(cx, slot);
        }
    }

    /// Closes every descriptor.
    pub fn close_all(&self, cx: &Context) {
        let slots = core::mem::take(&mut *self.slots.lock(cx));
        slots.all.into_iter().for_each(|slot| self.release(cx, slot));
    }

    fn with_slot<T>(&self, cx: &Context, fd: Fd, act: impl FnOnce(&mut Slot) -> T) -> Result<T> {
        // A negative descriptor becomes an index far past the end.
        let mut slots = self.slots.lock(cx);
        slots.all.get_mut(fd.0 as usize).and_then(Option::as_mut).map(act).ok_or(Error::BADF)
    }

    fn release(&self, cx: &Context, slot: Option<Slot>) {
        slot.iter().for_each(|slot| self.lock_owner.release(self.shim, cx, &slot.file));
        drop(slot.map(|slot| FileRef::adopt(self.shim, cx, slot.file)));
    }
}
