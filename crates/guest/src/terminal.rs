//! The requests that a terminal answers.

use crate::{Fd, Result, Sysno, linux, process::Pid, syscall};
use core::mem::MaybeUninit;
use linux_raw_sys::ioctl::{TCGETS, TCSETS, TIOCSCTTY, TIOCSPGRP, TIOCSWINSZ};

/// The terminal's modes.
pub fn modes(terminal: Fd) -> Result<linux::termios> {
    let mut modes = MaybeUninit::zeroed();
    // SAFETY: the kernel writes only a `termios`, for which any bytes are valid.
    unsafe {
        syscall!(Sysno::ioctl, terminal.0, TCGETS, modes.as_mut_ptr())?;
        Ok(modes.assume_init())
    }
}

/// Changes the terminal's modes at once.
pub fn set_modes(terminal: Fd, modes: &linux::termios) -> Result<()> {
    // SAFETY: the kernel only reads the modes.
    unsafe { syscall!(Sysno::ioctl, terminal.0, TCSETS, &raw const *modes) }.map(drop)
}

/// Tells the terminal its size.
pub fn set_size(terminal: Fd, rows: u16, columns: u16) -> Result<()> {
    let size = linux::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the kernel only reads the size.
    unsafe { syscall!(Sysno::ioctl, terminal.0, TIOCSWINSZ, &raw const size) }.map(drop)
}

/// Makes it the controlling terminal of the session that this process leads.
pub fn take_control(terminal: Fd) -> Result<()> {
    // SAFETY: no memory is involved.
    unsafe { syscall!(Sysno::ioctl, terminal.0, TIOCSCTTY, 0) }.map(drop)
}

/// Puts the process group that `leader` leads in the foreground.
pub fn set_foreground(terminal: Fd, leader: Pid) -> Result<()> {
    // SAFETY: the kernel only reads the id.
    unsafe { syscall!(Sysno::ioctl, terminal.0, TIOCSPGRP, &raw const leader.0) }.map(drop)
}

/// Waits until all that has been written is sent.
pub fn drain(fd: Fd) -> Result<()> {
    // SAFETY: no memory is involved. With an argument other than 0, no break is sent.
    unsafe { syscall!(Sysno::ioctl, fd.0, linux_raw_sys::ioctl::TCSBRK, 1) }.map(drop)
}
