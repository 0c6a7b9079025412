//! Sockets, as far as setting up interfaces takes them.

use crate::{Fd, Result, Sysno, linux, syscall};

/// The size of a `struct ifreq`, which starts with an interface's name.
const REQUEST_BYTES: usize = 40;
const NAME_BYTES: usize = 15;

/// Makes a socket that closes on `exec`.
pub fn socket(family: u32, kind: u32) -> Result<Fd> {
    // SAFETY: no memory is involved.
    unsafe { syscall!(Sysno::socket, family, kind | linux::O_CLOEXEC, 0) }.map(|fd| Fd(fd as i32))
}

/// Makes an `ioctl` whose argument is a `struct ifreq` with nothing in it but `name`.
pub fn ask_interface(socket: Fd, request: u32, name: &str) -> Result<()> {
    tell_interface(socket, request, name, [0; _])
}

/// The same with a `value` after the name, for a request that takes no pointer.
pub fn tell_interface(socket: Fd, request: u32, name: &str, value: [u8; 24]) -> Result<()> {
    let mut argument = [0u8; REQUEST_BYTES];
    argument[NAME_BYTES + 1..].copy_from_slice(&value);
    argument.iter_mut().zip(name.bytes().take(NAME_BYTES)).for_each(|(to, from)| *to = from);
    // SAFETY: the kernel writes only within the structure, which holds no pointer.
    unsafe { syscall!(Sysno::ioctl, socket.0, request, argument.as_mut_ptr()) }.map(drop)
}

/// Picks a network stack, through the `option` of `prctl` that does so.
pub fn choose_stack(option: u32, index: u8) -> Result<()> {
    // SAFETY: the option takes no pointer.
    unsafe { syscall!(Sysno::prctl, option, index, 0, 0, 0) }.map(drop)
}
