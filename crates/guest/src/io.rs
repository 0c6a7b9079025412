//! Descriptors: reading, writing, waiting and printing.

use crate::{Errno, Result, Sysno, linux, signal::Signals, syscall};
use alloc::vec::Vec;
use core::fmt;

/// A file descriptor. It stays open until [`Fd::close`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Fd(pub i32);

impl Fd {
    /// Standard input.
    pub const STDIN: Self = Self(0);
    /// Standard output.
    pub const STDOUT: Self = Self(1);
    /// Standard error.
    pub const STDERR: Self = Self(2);

    /// Reads once, and returns the part of `buffer` that was filled: none at the end of the file.
    pub fn read(self, buffer: &mut [u8]) -> Result<&[u8]> {
        // SAFETY: the kernel writes only within the buffer.
        let bytes = unsafe { syscall!(Sysno::read, self.0, buffer.as_mut_ptr(), buffer.len()) }?;
        Ok(&buffer[..bytes])
    }

    /// Reads all that is left.
    pub fn read_to_end(self) -> Result<Vec<u8>> {
        let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
        loop {
            match self.read(&mut buffer)? {
                [] => return Ok(all),
                bytes => all.extend_from_slice(bytes),
            }
        }
    }

    /// Fills `buffer` from `offset` on. A file that ends first gives `EIO`.
    pub fn read_exact_at(self, mut buffer: &mut [u8], mut offset: u64) -> Result<()> {
        while !buffer.is_empty() {
            let (start, room) = (buffer.as_mut_ptr(), buffer.len());
            // SAFETY: the kernel writes only within the buffer.
            match unsafe { syscall!(Sysno::pread64, self.0, start, room, offset) }? {
                0 => return Err(Errno::EIO),
                bytes => (buffer, offset) = (&mut buffer[bytes..], offset + bytes as u64),
            }
        }
        Ok(())
    }

    /// Writes once, and returns how many bytes were taken.
    pub fn write(self, bytes: &[u8]) -> Result<usize> {
        // SAFETY: the kernel only reads the bytes.
        unsafe { syscall!(Sysno::write, self.0, bytes.as_ptr(), bytes.len()) }
    }

    /// Writes every byte.
    pub fn write_all(self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            match self.write(bytes) {
                Ok(written) => bytes = &bytes[written..],
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    /// Makes `target` another name for this file, one that survives `exec`.
    pub fn duplicate_to(self, target: Self) -> Result<()> {
        // SAFETY: no memory is involved.
        unsafe { syscall!(Sysno::dup3, self.0, target.0, 0) }.map(drop)
    }

    /// Makes reads and writes fail with `EAGAIN` where they would wait.
    pub fn set_nonblocking(self) -> Result<()> {
        // SAFETY: no memory is involved.
        unsafe { syscall!(Sysno::fcntl, self.0, linux::F_SETFL, linux::O_NONBLOCK) }.map(drop)
    }

    /// Has Linux load this file as a compressed module.
    pub fn load_compressed_module(self) -> Result<()> {
        const MODULE_INIT_COMPRESSED_FILE: u32 = 4;
        // SAFETY: the kernel only reads the string of parameters.
        unsafe { syscall!(Sysno::finit_module, self.0, c"".as_ptr(), MODULE_INIT_COMPRESSED_FILE) }
            .map(drop)
    }

    /// Closes `first` and every descriptor above it.
    pub fn close_from(first: Self) -> Result<()> {
        // SAFETY: no memory is involved.
        unsafe { syscall!(Sysno::close_range, first.0, u32::MAX, 0) }.map(drop)
    }

    /// Closes the descriptor.
    pub fn close(self) -> Result<()> {
        // SAFETY: no memory is involved.
        unsafe { syscall!(Sysno::close, self.0) }.map(drop)
    }
}

impl fmt::Write for Fd {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write_all(text.as_bytes()).map_err(|_| fmt::Error)
    }
}

/// The two ends of a pipe. Both close on `exec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pipe {
    /// The end to read from.
    pub reader: Fd,
    /// The end to write to.
    pub writer: Fd,
}

/// Makes a pipe.
pub fn pipe() -> Result<Pipe> {
    let mut pipe = Pipe { reader: Fd(-1), writer: Fd(-1) };
    // SAFETY: `Pipe` has the layout of the two integers that the kernel writes.
    unsafe { syscall!(Sysno::pipe2, &raw mut pipe, linux::O_CLOEXEC) }?;
    Ok(pipe)
}

/// Waits until some descriptor has one of its `POLL*` events, has hung up or has failed, and says
/// which. A `None` is never ready. Only `blocked` are blocked meanwhile; another signal that is
/// caught ends the wait with nothing ready.
pub fn poll<const N: usize>(wanted: [(Option<Fd>, u32); N], blocked: Signals) -> Result<[bool; N]> {
    let mut list = wanted.map(|(fd, events)| linux::pollfd {
        fd: fd.map_or(-1, |fd| fd.0),
        events: events as i16,
        revents: 0,
    });
    let mask = &raw const blocked;
    // SAFETY: the kernel writes only within the list.
    match unsafe { syscall!(Sysno::ppoll, list.as_mut_ptr(), N, 0, mask, size_of::<Signals>()) } {
        Ok(_) | Err(Errno::EINTR) => Ok(list.map(|entry| entry.revents != 0)),
        Err(errno) => Err(errno),
    }
}

/// Prints to standard output, ignoring errors.
#[macro_export]
macro_rules! print {
    ($($format:tt)*) => {{
        let _ = ::core::fmt::write(&mut { $crate::Fd::STDOUT }, format_args!($($format)*));
    }};
}

/// Prints a line to standard output, ignoring errors.
#[macro_export]
macro_rules! println {
    ($($format:tt)+) => { $crate::print!("{}\n", format_args!($($format)+)) };
}

/// Prints a line to standard error, ignoring errors.
#[macro_export]
macro_rules! eprintln {
    ($($format:tt)+) => {{
        let mut stderr = $crate::Fd::STDERR;
        let _ = ::core::fmt::write(&mut stderr, format_args!("{}\n", format_args!($($format)+)));
    }};
}
