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

    /// Repeats `copy`, which is told how far it has come, until it has moved `length` bytes.
    fn finish(&self, length: usize, copy: &mut dyn FnMut(usize) -> usize) -> Result<()> {
        let mut done = copy(0);
        while done < length {
            self.resolve_copy_fault().unwrap_or(Err(Error::FAULT))?;
            done += copy(done);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn read_bytes(&self, address: UserAddr, into: &mut [u8]) -> Result<()> {
        #[inline(never)]
        fn slowly(task: &Task, address: UserAddr, into: &mut [u8]) -> Result<()> {
            let from = address.source(into.len());
            task.finish(into.len(), &mut |at| task.cx.copy(&mut into[at..], from.skip(at)))
        }

        let is_done = self.shim.peers.programs.try_read(address.0, into);
        if is_done { Ok(()) } else { slowly(self, address, into) }
    }

    #[inline(always)]
    pub fn write_bytes(&self, address: UserAddr, from: &[u8]) -> Result<()> {
        #[inline(never)]
        fn slowly(task: &Task, address: UserAddr, from: &[u8]) -> Result<()> {
            let to = || address.sink(from.len());
            task.finish(from.len(), &mut |at| task.cx.copy(to().skip(at), &from[at..]))
        }

        let is_done = self.shim.peers.programs.try_write(address.0, from);
        if is_done { Ok(()) } else { slowly(self, address, from) }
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
            if let Some(end) = first_nul(piece) {
                return Ok(&buffer[..length + end]);
            }
            length += count;
        }
        Err(Error::NAMETOOLONG)
    }
}

/// Where the first NUL of `bytes` is. It looks at a word at a time.
#[inline(always)]
fn first_nul(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xff;
    let (words, rest) = bytes.as_chunks::<8>();
    let in_words = words.iter().enumerate().find_map(|(index, &word)| {
        // A byte that is zero borrows, which marks it and perhaps later ones, but no earlier one.
        let word = u64::from_le_bytes(word);
        let marks = word.wrapping_sub(ONES) & !word & ONES << 7;
        (marks != 0).then(|| 8 * index + marks.trailing_zeros() as usize / 8)
    });
    in_words.or_else(|| Some(8 * words.len() + rest.iter().position(|&byte| byte == 0)?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_nul_is_found_wherever_it_is_and_whatever_is_beside_it() {
        for filler in [1, 0x7f, 0x80, 0x81, 0xff] {
            assert_eq!(super::first_nul(&[filler; 21]), None);
            for at in 0..20 {
                let mut bytes = [filler; 21];
                (bytes[at], bytes[20]) = (0, 0);
                assert_eq!(super::first_nul(&bytes), Some(at));
            }
        }
    }
}
