//! What a program registers with a ring: files, buffers and an `eventfd`.

use crate::Host;
use crate::abi::op;
use mortise_fallible::Vec;
use mortise_service::{Context, Error, Result};
use zerocopy::{FromBytes, IntoBytes};

/// `IORING_REGISTER_*` and `IORING_UNREGISTER_*`.
const BUFFERS: u32 = 0;
const NO_BUFFERS: u32 = 1;
const FILES: u32 = 2;
const NO_FILES: u32 = 3;
const COUNTER: u32 = 4;
const NO_COUNTER: u32 = 5;
const FILES_UPDATE: u32 = 6;
const PROBE: u32 = 8;
const FILES_2: u32 = 13;
const FILES_UPDATE_2: u32 = 14;
const BUFFERS_2: u32 = 15;
const BUFFERS_UPDATE: u32 = 16;

const MAX_FILES: u32 = 1 << 20;
const MAX_BUFFERS: u32 = 1 << 14;
const MAX_BUFFER_BYTES: u64 = 1 << 30;
/// In a list of descriptors, these empty a slot and leave it alone.
const EMPTY: i32 = -1;
const SKIP: i32 = -2;
/// The flag of a table that starts empty.
const SPARSE: u32 = 1;

/// `struct io_uring_rsrc_register`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Creation {
    count: u32,
    flags: u32,
    reserved: u64,
    list: u64,
    tags: u64,
}

/// `struct io_uring_rsrc_update2`, of which the older form is the first half.
#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
struct Update {
    first: u32,
    reserved: u32,
    list: u64,
    tags: u64,
    count: u32,
    padding: u32,
}

pub struct Registry<H: Host> {
    files: Vec<Option<H::File>>,
    /// No slot below this is free.
    first_free: usize,
    /// Each is an address and a length.
    buffers: Vec<[u64; 2]>,
    pub counter: Option<H::File>,
}

impl<H: Host> Registry<H> {
    pub fn new() -> Self {
        Self { files: Vec::new(), first_free: 0, buffers: Vec::new(), counter: None }
    }

    #[inline]
    pub fn file(&self, index: u32) -> Result<H::File> {
        self.files.get(index as usize).cloned().flatten().ok_or(Error::BADF)
    }

    /// Fails with `FAULT` unless the range lies in buffer `index`.
    #[inline]
    pub fn check_buffer(&self, index: u16, address: u64, bytes: u32) -> Result<()> {
        let &[start, length] = self.buffers.get(usize::from(index)).ok_or(Error::FAULT)?;
        let end = address.checked_sub(start).and_then(|skipped| skipped.checked_add(bytes.into()));
        if start != 0 && end.is_some_and(|end| end <= length) { Ok(()) } else { Err(Error::FAULT) }
    }

    pub fn free_slot(&mut self) -> Result<u32> {
        let taken = self.files.iter().skip(self.first_free).take_while(|slot| slot.is_some());
        self.first_free += taken.count();
        (self.first_free < self.files.len()).then_some(self.first_free as u32).ok_or(Error::NFILE)
    }

    /// Puts `file` at `index`, and returns what was there.
    pub fn replace(&mut self, index: u32, file: Option<&H::File>) -> Result<Option<H::File>> {
        let missing = if self.files.is_empty() { Error::NXIO } else { Error::INVAL };
        let slot = self.files.get_mut(index as usize).ok_or(missing)?;
        // Rings that held each other would never close.
        if file.is_some_and(H::is_ring) {
            return Err(Error::BADF);
        }
        if file.is_none() {
            self.first_free = self.first_free.min(index as usize);
        }
        Ok(core::mem::replace(slot, file.cloned()))
    }

    /// Serves `io_uring_register`.
    pub fn serve(
        &mut self,
        host: &H,
        fixture: &H::Fixture,
        opcode: u32,
        argument: u64,
        count: u32,
    ) -> Result<u32> {
        let is_bare = argument == 0 && count == 0;
        match opcode {
            BUFFERS | FILES if argument == 0 => return Err(Error::FAULT),
            BUFFERS => self.add_buffers(host, argument, count)?,
            FILES => self.add_files(host, fixture, argument, count)?,
            FILES_2 | BUFFERS_2 if count as usize == size_of::<Creation>() => {
                match host.fetch(argument)? {
                    Creation { count, flags, reserved: 0, list, tags: 0 }
                        if flags == 0 || (flags, list) == (SPARSE, 0) =>
                    {
                        match opcode {
                            FILES_2 => self.add_files(host, fixture, list, count)?,
                            _ => self.add_buffers(host, list, count)?,
                        }
                    }
                    _ => return Err(Error::INVAL),
                }
            }
            FILES_UPDATE | FILES_UPDATE_2 | BUFFERS_UPDATE => {
                let Update { first, list, count, .. } = read_update(host, opcode, argument, count)?;
                return match opcode {
                    BUFFERS_UPDATE => self.update_buffers(host, first, list, count),
                    _ => self.update_files(host, fixture, first, list, count),
                };
            }
            NO_BUFFERS if is_bare && self.buffers.is_empty() => return Err(Error::NXIO),
            NO_BUFFERS if is_bare => self.buffers = Vec::new(),
            NO_FILES if is_bare && self.files.is_empty() => return Err(Error::NXIO),
            NO_FILES if is_bare => self.release_files(fixture, host.cx()),
            COUNTER if count == 1 && self.counter.is_some() => return Err(Error::BUSY),
            COUNTER if count == 1 => {
                let file = host.file(host.fetch(argument)?)?;
                if !H::is_counter(&file) {
                    H::release(fixture, host.cx(), file);
                    return Err(Error::INVAL);
                }
                self.counter = Some(file);
            }
            NO_COUNTER if is_bare => {
                H::release(fixture, host.cx(), self.counter.take().ok_or(Error::NXIO)?);
            }
            PROBE if argument != 0 && count <= 256 => probe(host, argument, count)?,
            _ => return Err(Error::INVAL),
        }
        Ok(0)
    }

    /// Without a `list`, all start empty.
    fn add_buffers(&mut self, host: &H, list: u64, count: u32) -> Result<()> {
        match count {
            _ if !self.buffers.is_empty() => return Err(Error::BUSY),
            1..=MAX_BUFFERS => self.buffers.resize_with(count as usize, || [0; 2])?,
            _ => return Err(Error::INVAL),
        }
        let mut indices = (0..count).filter(|_| list != 0);
        let filled = indices.try_for_each(|index| self.set_buffer(host, index, list, index));
        filled.inspect_err(|_| self.buffers = Vec::new())
    }

    /// Sets buffer `index` from item `item` of `list`.
    fn set_buffer(&mut self, host: &H, index: u32, list: u64, item: u32) -> Result<()> {
        let buffer = nth::<[u64; 2]>(host, list, item)?;
        match buffer {
            [0, 0] => {}
            [address @ (1..), bytes @ 1..=MAX_BUFFER_BYTES] => host.check_buffer(address, bytes)?,
            _ => return Err(Error::FAULT),
        }
        self.buffers[index as usize] = buffer;
        Ok(())
    }

    fn update_buffers(&mut self, host: &H, first: u32, list: u64, count: u32) -> Result<u32> {
        let size = self.buffers.len();
        update(size, first, count, |item| self.set_buffer(host, first + item, list, item))
    }

    fn add_files(&mut self, host: &H, fixture: &H::Fixture, list: u64, count: u32) -> Result<()> {
        match count {
            _ if !self.files.is_empty() => return Err(Error::BUSY),
            0 => return Err(Error::INVAL),
            _ if count > MAX_FILES || u64::from(count) > host.file_limit() => {
                return Err(Error::MFILE);
            }
            _ => self.files.resize_with(count as usize, || None)?,
        }
        let mut indices = (0..count).filter(|_| list != 0);
        let filled = indices
            .try_for_each(|index| self.set_file(host, fixture, index, nth(host, list, index)?));
        filled.inspect_err(|_| self.release_files(fixture, host.cx()))
    }

    fn set_file(&mut self, host: &H, fixture: &H::Fixture, index: u32, fd: i32) -> Result<()> {
        let file = (fd != EMPTY).then(|| host.file(fd)).transpose()?;
        let old = self.replace(index, file.as_ref());
        let release = |file| H::release(fixture, host.cx(), file);
        file.map(release);
        old?.map(release);
        Ok(())
    }

    pub fn update_files(
        &mut self,
        host: &H,
        fixture: &H::Fixture,
        first: u32,
        list: u64,
        count: u32,
    ) -> Result<u32> {
        update(self.files.len(), first, count, |item| match nth(host, list, item)? {
            SKIP => Ok(()),
            fd => self.set_file(host, fixture, first + item, fd),
        })
    }

    fn release_files(&mut self, fixture: &H::Fixture, cx: &Context) {
        self.first_free = 0;
        for file in core::mem::take(&mut self.files).into_iter().flatten() {
            H::release(fixture, cx, file);
        }
    }

    pub fn release(&mut self, fixture: &H::Fixture, cx: &Context) {
        self.release_files(fixture, cx);
        self.counter.take().into_iter().for_each(|counter| H::release(fixture, cx, counter));
    }
}

fn nth<T: FromBytes + IntoBytes>(host: &impl Host, list: u64, index: u32) -> Result<T> {
    host.fetch(list.saturating_add(u64::from(index) * size_of::<T>() as u64))
}

fn read_update(host: &impl Host, opcode: u32, argument: u64, count: u32) -> Result<Update> {
    let mut update = Update { count, ..Update::default() };
    let bytes = match opcode {
        FILES_UPDATE => size_of::<Update>() / 2,
        _ if count as usize == size_of::<Update>() => size_of::<Update>(),
        _ => return Err(Error::INVAL),
    };
    host.read(argument, &mut update.as_mut_bytes()[..bytes])?;
    match update {
        Update { reserved: 0, tags: 0, count: 1.., padding: 0, .. } => Ok(update),
        _ => Err(Error::INVAL),
    }
}

/// Has `set` change `count` items from `first` on in a table of `size`, and returns how many it did.
fn update(
    size: usize,
    first: u32,
    count: u32,
    mut set: impl FnMut(u32) -> Result<()>,
) -> Result<u32> {
    match first.checked_add(count).ok_or(Error::OVERFLOW)? {
        _ if size == 0 => Err(Error::NXIO),
        end if end as usize > size => Err(Error::INVAL),
        _ => match (0..count).find_map(|item| Some((item, set(item).err()?))) {
            None => Ok(count),
            Some((0, error)) => Err(error),
            Some((done, _)) => Ok(done),
        },
    }
}

/// Fills in a `struct io_uring_probe` that has room for `count` operations.
fn probe(host: &impl Host, address: u64, count: u32) -> Result<()> {
    const HEAD_WORDS: usize = 2;
    const SUPPORTED: u64 = 1 << 16;
    let mut words = [0u64; HEAD_WORDS + op::SOCKET as usize + 1];
    let count = (count as usize).min(words.len() - HEAD_WORDS);
    let words = &mut words[..HEAD_WORDS + count];
    host.read(address, words.as_mut_bytes())?;
    if words.iter().any(|&word| word != 0) {
        return Err(Error::INVAL);
    }
    words[0] = u64::from(op::SOCKET) | (count as u64) << 8;
    for (opcode, word) in (0..).zip(&mut words[HEAD_WORDS..]) {
        let is_served = op::served().any(|served| served == opcode);
        *word = u64::from(opcode) | if is_served { SUPPORTED } else { 0 };
    }
    host.write(address, words.as_bytes())
}
