//! The console: timed reads, job control, and the restart of `tty`.

use super::kernel::Instance;
use super::rig::{Rig, get, pending, put, receive, reserve, send};
use crate::descriptor::{Fd, OpenFlags, open_device};
use crate::signal::{Signal, SignalSet};
use crate::syscalls::descriptors::ioctl;
use crate::task::Task;
use crate::terminal;
use crate::user::UserAddr;
use linux_raw_sys::general::{VMIN, VTIME};
use linux_raw_sys::ioctl::*;
use mortise_interfaces::processes::Pid;
use mortise_interfaces::terminal::Session;
use mortise_service::{Error, Instant};

/// Clears every flag, and sets `VMIN` and `VTIME`.
fn make_raw(task: &mut Task, fd: Fd, minimum: u8, tenths: u8) {
    let mut termios = [0u8; 36];
    (termios[17 + VMIN as usize], termios[17 + VTIME as usize]) = (minimum, tenths);
    let address = put(task, &termios);
    ioctl(task, fd, TCSETS, address).unwrap();
}

#[test]
fn a_read_gathers_the_minimum() {
    let (rig, task) = Rig::boot();
    let (fd, tty) = (rig.console(), rig.tty);
    make_raw(task, fd, 3, 0);
    for key in [b"a", b"b", b"c", b"d"] {
        rig.meanwhile(move |other| tty.press(&other.cx, key));
    }
    assert_eq!(receive(task, fd, 9).unwrap(), b"abc");
    assert_eq!(receive(task, fd, 1).unwrap(), b"d");
}

#[test]
fn the_timer_runs_from_the_start_or_between_bytes() {
    let (rig, task) = Rig::boot();
    let (fd, tty) = (rig.console(), rig.tty);
    make_raw(task, fd, 0, 0);
    assert_eq!((receive(task, fd, 9).unwrap().len(), task.cx.now()), (0, Instant(0)));
    make_raw(task, fd, 0, 5);
    assert_eq!((receive(task, fd, 9).unwrap().len(), task.cx.now()), (0, Instant(500_000_000)));
    make_raw(task, fd, 3, 2);
    rig.meanwhile(move |other| tty.press(&other.cx, b"a"));
    assert_eq!((receive(task, fd, 9).unwrap().len(), task.cx.now()), (1, Instant(700_000_000)));
}

#[test]
fn a_sleeping_reader_and_its_settings_outlive_a_restart() {
    let (rig, task) = Rig::boot();
    let (fd, tty, machine) = (rig.console(), rig.tty, rig.machine);
    make_raw(task, fd, 1, 0);
    let size = put(task, &[24u16, 80, 0, 0]);
    ioctl(task, fd, TIOCSWINSZ, size).unwrap();
    ioctl(task, fd, TIOCSCTTY, UserAddr::NULL).unwrap();
    send(task, fd, b"before");
    let settings = tty.instance().settings;
    assert!(settings.window.rows == 24 && settings.modes.local == 0 && settings.session.is_some());
    rig.meanwhile(move |_| {
        *tty.instance() = Instance { down: true, ..Instance::default() };
        machine.restart();
    });
    rig.meanwhile(move |_| tty.instance().down = false);
    rig.meanwhile(move |_| tty.instance().typed.push(b'x'));
    assert_eq!(receive(task, fd, 9).unwrap(), b"x");
    assert_eq!(tty.instance().settings, settings);
    send(task, fd, b"after");
    assert_eq!(tty.instance().shown, b"after");
}

#[test]
fn a_console_that_stays_down_gives_eio_in_the_end() {
    let (rig, task) = Rig::boot();
    rig.tty.instance().down = true;
    let error = receive(task, rig.console(), 1).unwrap_err();
    assert_eq!((error.errno(), task.cx.now()), (Error::IO.errno(), Instant(30_000_000_000)));
}

#[test]
fn a_leader_takes_the_console_by_opening_the_port_and_hangs_it_up_by_ending() {
    let (rig, task) = Rig::boot();
    let open = |major, minor, flags| open_device(task, major, minor, flags).map(drop);
    open(5, 1, OpenFlags::READ_WRITE).unwrap();
    open(4, 64, OpenFlags::READ_WRITE | OpenFlags::NO_CONTROL).unwrap();
    assert_eq!(open(5, 0, OpenFlags::READ_WRITE), Err(Error::NXIO));
    open(4, 64, OpenFlags::READ_WRITE).unwrap();
    assert_eq!(open(5, 0, OpenFlags::READ_WRITE), Ok(()));

    let (fd, group) = (rig.console(), reserve(task, 4));
    ioctl(task, fd, TIOCGPGRP, group).unwrap();
    assert_eq!(get::<u32>(task, group), 1);
    terminal::leader_exited(task.shim, &task.cx, &task.process);
    assert_eq!(pending(task), SignalSet::of(&[Signal::HUP]));
    assert_eq!(ioctl(task, fd, TIOCGPGRP, group), Err(Error::NOTTY));
}

#[test]
fn a_background_group_that_cannot_be_stopped_does_not_get_to_read() {
    let (rig, task) = Rig::boot();
    let (fd, proc) = (rig.console(), task.shim.peers.proc);
    ioctl(task, fd, TIOCSCTTY, UserAddr::NULL).unwrap();
    let child = proc.fork(&task.cx).unwrap();
    let (own, other) = (put(task, &1u32), put(task, &child.0));
    assert_eq!(ioctl(task, fd, TIOCSPGRP, other), Err(Error::SRCH));
    proc.set_group(&task.cx, child, child).unwrap();
    ioctl(task, fd, TIOCSPGRP, other).unwrap();

    // The first process's group is orphaned.
    assert_eq!(receive(task, fd, 1), Err(Error::IO));
    send(task, fd, b"writing is allowed");
    let session = Session { id: Pid::INIT, foreground: child };
    assert_eq!(rig.tty.instance().settings.session, Some(session));
    assert_eq!(ioctl(task, fd, TIOCSPGRP, own), Err(Error::NOTTY));
    task.change_mask(|_| SignalSet::of(&[Signal::TTOU]));
    assert_eq!(ioctl(task, fd, TIOCSPGRP, own), Ok(0));
}
