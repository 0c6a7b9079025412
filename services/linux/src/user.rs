//! The memory of the current program. The kernel copies; where a page is missing the copy stops
//! short, and this module has the page brought in and goes on.

use crate::task::Task;
use mortise_service::programs::PageFault;
use mortise_service::{Error, PAGE_BYTES, Result, Sink, Source};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The size of the longest path, with its NUL.
pub const PATH_MAX: usize = 4096;

/// Most strings are short, so they are read in pieces of this size.
const STRING_PIECE_BYTES: usize = 64;

/// An address that a program gave. It may be anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct UserAddr(pub u64);

impl UserAddr {
    pub const NULL: Self = Self(0);

    pub fn is_null(self) -> bool {
        self == Self::NULL
    }

    /// This address, for an argument that cannot be left out.
    pub fn required(self) -> Result<Self> {
        if self.is_null() { Err(Error::FAULT) } else { Ok(self) }
    }

    /// The address `bytes` further on. Past the end it stays at an address that no program has.
    #[must_use]
    pub fn offset(self, bytes: usize) -> Self {
        Self(self.0.saturating_add(bytes as u64))
    }

    /// The `length` bytes here, to lend for reading.
    pub fn source(self, length: usize) -> Source<'static> {
        Source::program(self.0, length)
    }

    /// The `length` bytes here, to lend for writing.
    pub fn sink(self, length: usize) -> Sink<'static> {
        Sink::program(self.0, length)
    }
}

impl Task {
    /// Brings in the page that cut the latest copy short, in whichever service. It gives `None`
    /// if no copy was, and `FAULT` or `NOMEM` if the page cannot be had.
    pub fn resolve_copy_fault(&self) -> Option<Result<()>> {
        self.shim.peers.programs.take_copy_fault().map(|fault| self.page_in(fault))
    }

    /// Brings in a page that a syscall needs, or fails with `FAULT` or `NOMEM`.
    pub fn page_in(&self, fault: PageFault) -> Result<()> {
        let result = self.memory.fault(self, fault);
        result.map_err(|error| if error == Error::NOMEM { error } else { Error::FAULT })
    }

    /// Goes on with `copy`, which is told how far it has come, from `done` bytes up to `length`.
    #[cold]
    fn finish(
        &self,
        mut done: usize,
        length: usize,
        copy: &mut dyn FnMut(usize) -> usize,
    ) -> Result<()> {
        while done < length {
            self.resolve_copy_fault().unwrap_or(Err(Error::FAULT))?;
            done += copy(done);
        }
        Ok(())
    }

    #[inline]
    pub fn read_bytes(&self, address: UserAddr, into: &mut [u8]) -> Result<()> {
        let (from, length) = (address.source(into.len()), into.len());
        match self.cx.transfer((&mut *into).into(), from) {
            done if done == length => Ok(()),
            done => {
                self.finish(done, length, &mut |at| self.cx.copy(&mut into[at..], from.skip(at)))
            }
        }
    }

    #[inline]
    pub fn write_bytes(&self, address: UserAddr, from: &[u8]) -> Result<()> {
        let to = || address.sink(from.len());
        match self.cx.transfer(to(), from.into()) {
            done if done == from.len() => Ok(()),
            done => {
                self.finish(done, from.len(), &mut |at| self.cx.copy(to().skip(at), &from[at..]))
            }
        }
    }

    pub fn read<T: FromBytes + IntoBytes>(&self, address: UserAddr) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read_bytes(address, value.as_mut_bytes()).map(|()| value)
    }

    /// Reads an argument that is left out by passing a null pointer.
    pub fn read_optional<T: FromBytes + IntoBytes>(&self, address: UserAddr) -> Result<Option<T>> {
        if address.is_null() { Ok(None) } else { self.read(address).map(Some) }
    }

    /// Reads a structure that grows from release to release, of which the program has `bytes`. What
    /// it lacks is zero, and what it has beyond `T` must be, or the error is `TOOBIG`.
    pub fn read_extensible<T: FromBytes + IntoBytes>(
        &self,
        address: UserAddr,
        bytes: usize,
    ) -> Result<T> {
        if bytes > PAGE_BYTES {
            return Err(Error::TOOBIG);
        }
        for beyond in size_of::<T>()..bytes {
            if self.read::<u8>(address.offset(beyond))? != 0 {
                return Err(Error::TOOBIG);
            }
        }
        let mut value = T::new_zeroed();
        self.read_bytes(address, &mut value.as_mut_bytes()[..bytes.min(size_of::<T>())])?;
        Ok(value)
    }

    pub fn write<T: IntoBytes + Immutable>(&self, address: UserAddr, value: &T) -> Result<()> {
        self.write_bytes(address, value.as_bytes())
    }

    /// Writes a result that is declined by passing a null pointer.
    pub fn write_optional<T>(&self, address: UserAddr, value: &T) -> Result<()>
    where
        T: IntoBytes + Immutable,
    {
        if address.is_null() { Ok(()) } else { self.write(address, value) }
    }

    /// Reads a string and returns it without its NUL. If `buffer` cannot hold both, it is left
    /// full and the error is `NAMETOOLONG`.
    pub fn read_path<'a>(&self, address: UserAddr, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let mut length = 0;
        while length < buffer.len() {
            let start = address.offset(length);
            // The string may end just before a page that cannot be read.
            let to_page_end = PAGE_BYTES - start.0 as usize % PAGE_BYTES;
            let count = STRING_PIECE_BYTES.min(to_page_end).min(buffer.len() - length);
            let piece = &mut buffer[length..length + count];
            self.read_bytes(start, piece)?;
            if let Some(end) = piece.iter().position(|&byte| byte == 0) {
                return Ok(&buffer[..length + end]);
            }
            length += count;
        }
        Err(Error::NAMETOOLONG)
    }
}
