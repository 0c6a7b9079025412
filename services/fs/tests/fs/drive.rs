//! A drive in memory, which can lose what has not been flushed and can fail.

use mortise_interfaces::disks::{Disk, Disks, Geometry, Medium};
use mortise_service::{Context, Error, Result, Sink, Source};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

/// `vda`, if it has any bytes.
#[derive(Default)]
pub struct Drive(Mutex<Platter>);

#[derive(Default)]
pub struct Platter {
    pub bytes: Vec<u8>,
    /// Each write since the last flush: its offset, and what was there before.
    unflushed: Vec<(usize, Vec<u8>)>,
    pub reads: usize,
    pub writes: usize,
    pub refuses_writes: bool,
}

impl Drive {
    pub fn holding(bytes: Vec<u8>) -> &'static Self {
        Box::leak(Box::new(Self(Mutex::new(Platter { bytes, ..Platter::default() }))))
    }

    pub fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().unwrap()
    }

    /// What a loss of power would leave, at worst.
    pub fn durable(&self) -> Vec<u8> {
        let platter = self.platter();
        let mut bytes = platter.bytes.clone();
        for (offset, old) in platter.unflushed.iter().rev() {
            bytes[*offset..][..old.len()].copy_from_slice(old);
        }
        bytes
    }
}

fn sectors(offset: u64, length: usize) -> Range<usize> {
    assert_eq!((offset % 512, length % 512), (0, 0));
    offset as usize..offset as usize + length
}

impl Disks for Drive {
    fn geometry(&self, _: &Context, disk: Disk) -> Result<Geometry> {
        let bytes = self.platter().bytes.len() as u64;
        let exists = bytes != 0 && disk == Disk { drive: 0, partition: 0 };
        exists
            .then_some(Geometry { bytes, read_only: false, medium: Medium::Virtual })
            .ok_or(Error::NXIO)
    }

    fn read(&self, cx: &Context, _: Disk, offset: u64, into: Sink<'_>) -> Result<()> {
        let (mut platter, range) = (self.platter(), sectors(offset, into.len()));
        platter.reads += 1;
        cx.copy_all(into, platter.bytes.get(range).ok_or(Error::INVAL)?)
    }

    fn write(&self, cx: &Context, _: Disk, offset: u64, from: Source<'_>) -> Result<()> {
        let (mut platter, range) = (self.platter(), sectors(offset, from.len()));
        if platter.refuses_writes {
            return Err(Error::IO);
        }
        let old = platter.bytes[range.clone()].to_vec();
        platter.unflushed.push((range.start, old));
        platter.writes += 1;
        cx.copy_all(&mut platter.bytes[range], from)
    }

    fn flush(&self, _: &Context, _: Disk) -> Result<()> {
        self.platter().unflushed.clear();
        Ok(())
    }
}
