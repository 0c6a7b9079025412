//! Open files, and transfers through them.

use crate::contents::{AccessTime, Contents, MAX_FILE_BYTES, gather};
use crate::disk::device::Device;
use crate::location::Location;
use crate::watch::OpenQueue;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;
use mortise_fallible::Vec;
use mortise_interfaces::files::OpenFlags;
use mortise_interfaces::stream::{Position, Seek};
use mortise_interfaces::volumes::Region;
use mortise_service::{Context, Error, Mutex, Result, Sink, Source};

/// What a handle names.
pub struct File {
    pub at: Location,
    pub flags: OpenFlags,
    pub data: Data,
    pub offset: Mutex<u64>,
    /// How many of the node's failed write-backs it has reported.
    pub reported: AtomicU32,
    _claim: Option<Claim>,
}

/// What transfers through an open file reach.
pub enum Data {
    /// Nothing in `fs`.
    Elsewhere,
    Regular,
    Directory,
    Disk(Device),
    Events(OpenQueue),
    /// Text that was written when the file was opened.
    Text(Vec<u8>),
    /// `/dev/zero`, which others read and write, but whose mappings are backed here.
    Zero,
}

/// The right to write a regular file, or to run it. The two exclude each other.
pub struct Claim {
    file: Location,
    /// What it adds to the node's count of writers.
    weight: i32,
}

impl Claim {
    pub fn to_write(file: &Location) -> Result<Self> {
        let claim = Self::new(file, 1)?;
        file.mount.writers.fetch_add(1, SeqCst);
        file.check_writable().map(|()| claim)
    }

    pub fn to_run(file: &Location) -> Result<Self> {
        Self::new(file, -1)
    }

    fn new(file: &Location, weight: i32) -> Result<Self> {
        let join = |count: i32| count.checked_add(weight).filter(|_| count.signum() != -weight);
        file.node().writers.try_update(SeqCst, SeqCst, join).map_err(|_| Error::TXTBSY)?;
        Ok(Self { file: file.clone(), weight })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.file.node().writers.fetch_sub(self.weight, SeqCst);
        if self.weight > 0 {
            self.file.mount.writers.fetch_sub(1, SeqCst);
        }
    }
}

impl File {
    pub fn new(at: Location, flags: OpenFlags, data: Data, claim: Option<Claim>) -> Self {
        Self { at, flags, data, offset: Mutex::new(0), reported: AtomicU32::new(0), _claim: claim }
    }

    pub fn is_readable(&self) -> bool {
        self.flags.intersects(OpenFlags::READ | OpenFlags::EXECUTE)
    }

    pub fn access_time(&self) -> AccessTime {
        let kept =
            self.flags.contains(OpenFlags::NO_ACCESS_TIME) || self.at.check_writable().is_err();
        if kept { AccessTime::Keep } else { AccessTime::Update }
    }

    pub fn read(&self, cx: &Context, position: Position, into: Sink<'_>) -> Result<usize> {
        if !self.is_readable() {
            return Err(Error::BADF);
        }
        let (start, mut offset) = match position {
            Position::At(start) => (start, None),
            _ => {
                let offset = self.offset.lock(cx);
                (*offset, Some(offset))
            }
        };
        let count = self.read_at(cx, start, into)?;
        offset.iter_mut().for_each(|offset| **offset = start.saturating_add(count as u64));
        Ok(count)
    }

    #[inline(always)]
    fn read_at(&self, cx: &Context, offset: u64, mut into: Sink<'_>) -> Result<usize> {
        if let Data::Regular = self.data
            && let Some(outcome) =
                self.at.node().read_unnoticed(cx, offset, into.reborrow(), || self.access_time())
        {
            return outcome;
        }
        self.read_any(cx, offset, into)
    }

    #[inline(never)]
    fn read_any(&self, cx: &Context, offset: u64, into: Sink<'_>) -> Result<usize> {
        match &self.data {
            Data::Regular => self.at.node().read(cx, offset, into, self.access_time()),
            Data::Disk(device) => device.read(cx, offset, into),
            Data::Text(text) => {
                let rest = Source::from(&text[..]).skip(offset as usize);
                gather(cx, into, rest.len() as u64, |done| rest.skip(done))
            }
            Data::Events(open) => open.queue.read(cx, into),
            Data::Directory => Err(Error::ISDIR),
            Data::Elsewhere | Data::Zero => Err(Error::BADF),
        }
    }

    pub fn write(&self, cx: &Context, position: Position, from: Source<'_>) -> Result<usize> {
        match self.data {
            _ if !self.flags.contains(OpenFlags::WRITE) => return Err(Error::BADF),
            Data::Regular | Data::Disk(_) if from.is_empty() => return Ok(0),
            Data::Regular | Data::Disk(_) => {}
            Data::Text(_) => return Err(Error::INVAL),
            Data::Directory | Data::Elsewhere | Data::Zero | Data::Events(_) => {
                return Err(Error::BADF);
            }
        }
        let count = if let Position::At(offset) = position {
            self.write_at(cx, Some(offset), from)?.0
        } else {
            let mut offset = self.offset.lock(cx);
            let appends = position == Position::End && matches!(self.data, Data::Regular);
            let (count, end) = self.write_at(cx, (!appends).then_some(*offset), from)?;
            *offset = end;
            count
        };
        if self.flags.contains(OpenFlags::SYNC) {
            self.flush(cx)?;
        }
        Ok(count)
    }

    fn write_at(
        &self,
        cx: &Context,
        offset: Option<u64>,
        from: Source<'_>,
    ) -> Result<(usize, u64)> {
        match (&self.data, offset) {
            (Data::Disk(device), Some(offset)) => {
                device.write(cx, offset, from).map(|count| (count, offset + count as u64))
            }
            _ => self.at.node().write(cx, offset, from),
        }
    }

    pub fn seek(&self, cx: &Context, to: Seek) -> Result<u64> {
        let mut offset = self.offset.lock(cx);
        let contents = || Contents::lock(cx, self.at.node());
        let new = match (&self.data, to) {
            (Data::Elsewhere | Data::Zero, _) => return Err(Error::BADF),
            (_, Seek::Start(new)) => Some(new),
            (_, Seek::Current(delta)) => offset.checked_add_signed(delta),
            (Data::Regular, Seek::End(delta)) => contents().bytes().checked_add_signed(delta),
            (Data::Regular, Seek::Data(from)) => Some(contents().seek(from, Region::Data)?),
            (Data::Regular, Seek::Hole(from)) => Some(contents().seek(from, Region::Hole)?),
            (Data::Disk(device), Seek::End(delta)) => device.bytes().checked_add_signed(delta),
            (Data::Directory | Data::Text(_) | Data::Disk(_) | Data::Events(_), _) => None,
        };
        *offset = new.filter(|&new| new <= MAX_FILE_BYTES).ok_or(Error::INVAL)?;
        Ok(*offset)
    }
}
