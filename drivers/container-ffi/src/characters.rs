//! Linux's character devices.

use crate::processor::linux;
use crate::{Task, checked, text};
use core::ffi::{c_int, c_long, c_void};
use core::ptr::NonNull;
use mortise_interfaces::files::DeviceNumber;
use mortise_service::{Error, Readiness, Result, Token, Wire};

/// A device, as Linux would show it in `/dev`.
#[derive(Default)]
#[repr(C)]
pub struct Node {
    name: [u8; 24],
    subsystem: [u8; 24],
    major: u32,
    minor: u32,
}

impl Node {
    /// Its path there.
    pub fn name(&self) -> &[u8] {
        text(&self.name)
    }

    /// Its class.
    pub fn subsystem(&self) -> &[u8] {
        text(&self.subsystem)
    }

    /// Its number in the container.
    pub fn number(&self) -> DeviceNumber {
        DeviceNumber { major: self.major, minor: self.minor }
    }
}

/// An open device.
pub struct File(NonNull<c_void>);

// SAFETY: only Linux uses the pointer, and only from a task.
unsafe impl Send for File {}

unsafe extern "C" {
    fn mortise_node(index: u32, into: &mut Node) -> c_int;
    fn mortise_open(
        major: u32,
        minor: u32,
        token: u64,
        file: &mut Option<NonNull<c_void>>,
    ) -> c_int;
    fn mortise_read(file: NonNull<c_void>, into: *mut u8, bytes: usize) -> c_long;
    fn mortise_write(file: NonNull<c_void>, from: *mut u8, bytes: usize) -> c_long;
    fn mortise_control(
        file: NonNull<c_void>,
        request: u32,
        argument: u64,
        contents: *mut u8,
        bytes: usize,
        stored: &mut usize,
    ) -> c_long;
    fn mortise_close(file: NonNull<c_void>);
}

impl Task {
    /// The device of this rank, if there are so many.
    pub fn node(&self, index: u32) -> Option<Node> {
        let mut node = Node::default();
        // SAFETY: this is a task.
        (unsafe { mortise_node(index, &mut node) } == 0).then_some(node)
    }

    /// Opens a device, and says whether it publishes through `token`. If not, it is always ready.
    pub fn open(&self, number: DeviceNumber, token: Token) -> Result<(File, bool)> {
        let (mut file, mut word) = (None, [0]);
        token.put(&mut word);
        // SAFETY: this is a task.
        let publishes =
            checked(unsafe { mortise_open(number.major, number.minor, word[0], &mut file) })?;
        Ok((file.map(File).ok_or(Error::IO)?, publishes != 0))
    }

    /// Reads, and returns how much.
    pub fn read(&self, file: &File, into: &mut [u8]) -> Result<usize> {
        // SAFETY: this is a task, the file is open, and Linux keeps within the buffer.
        checked(unsafe { mortise_read(file.0, into.as_mut_ptr(), into.len()) })
    }

    /// Writes, and returns how much.
    pub fn write(&self, file: &File, from: &mut [u8]) -> Result<usize> {
        // SAFETY: as above.
        checked(unsafe { mortise_write(file.0, from.as_mut_ptr(), from.len()) })
    }

    /// Makes an `ioctl` in which `argument`, if it is an address, leads to `contents`. It also
    /// returns how far those have been changed.
    pub fn control(
        &self,
        file: &File,
        request: u32,
        argument: u64,
        contents: &mut [u8],
    ) -> Result<(usize, usize)> {
        let (start, bytes, mut stored) = (contents.as_mut_ptr(), contents.len(), 0);
        // SAFETY: as above.
        let answer =
            unsafe { mortise_control(file.0, request, argument, start, bytes, &mut stored) };
        Ok((checked(answer)?, stored))
    }

    /// Closes it. It publishes no more.
    pub fn close(&self, file: File) {
        // SAFETY: this is a task, and nothing else has the file.
        unsafe { mortise_close(file.0) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn host_publish(token: u64, events: u32) {
    // Programs ask for `POLLIN` where some drivers say only `POLLRDNORM`.
    const NORMAL: [(u32, Readiness); 2] =
        [(0x40, Readiness::READABLE), (0x100, Readiness::WRITABLE)];
    let plain = Readiness::from_bits_truncate(events as u8) - Readiness::READ_HANG_UP;
    let implied = NORMAL.into_iter().filter(|(bit, _)| events & bit != 0).map(|(_, flag)| flag);
    if let Some(token) = Token::take(&[token]) {
        linux().cx.publish(token, plain | implied.collect());
    }
}
