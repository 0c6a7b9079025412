//! The console's `ioctl` requests. Questions about its settings take no call.

use super::jobs::{self, Claim};
use crate::signal::Signal;
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general::TCIFLUSH;
use linux_raw_sys::ioctl::*;
use mortise_interfaces::processes::Pid;
use mortise_interfaces::terminal::{CONTROL_CHARACTERS, Modes, Settings, Window};
use mortise_service::{Error, Instant, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The number of the one line discipline.
const N_TTY: u8 = 0;

/// The kernel's `struct termios`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Termios {
    flags: [u32; 4],
    discipline: u8,
    characters: [u8; CONTROL_CHARACTERS],
}

impl From<Modes> for Termios {
    fn from(Modes { input, output, control, local, characters }: Modes) -> Self {
        Self { flags: [input, output, control, local], discipline: N_TTY, characters }
    }
}

impl From<Termios> for Modes {
    fn from(Termios { flags: [input, output, control, local], characters, .. }: Termios) -> Self {
        Self { input, output, control, local, characters }
    }
}

/// Serves `request`, whose `argument` is an address or a plain value.
pub fn control(task: &Task, request: u32, argument: UserAddr) -> Result<()> {
    let settings = task.shim.console_settings(&task.cx);
    match request {
        TCGETS => task.write(argument, &Termios::from(settings.modes)),
        TCSETS | TCSETSW | TCSETSF => set_modes(task, request, argument),
        TIOCGWINSZ => {
            let Window { rows, columns, width_pixels, height_pixels } = settings.window;
            task.write(argument, &[rows, columns, width_pixels, height_pixels])
        }
        TIOCSWINSZ => {
            let [rows, columns, width_pixels, height_pixels] = task.read(argument)?;
            let window = Window { rows, columns, width_pixels, height_pixels };
            configure(task, |settings| settings.window = window)
        }
        TIOCGETD => task.write(argument, &u32::from(N_TTY)),
        FIONREAD | TIOCOUTQ => task.write(argument, &forward(task, request, 0)?),
        TCSBRK | TCSBRKP | TCFLSH | TCXONC => {
            jobs::check_foreground(task, Signal::TTOU)?;
            // The port sends no breaks, so all that is left of either request is the drain.
            forward(task, if request == TCSBRKP { TCSBRK } else { request }, argument.0).map(drop)
        }
        TIOCGPGRP => task.write(argument, &jobs::own_session(task)?.foreground.0),
        TIOCGSID => task.write(argument, &jobs::own_session(task)?.id.0),
        TIOCSPGRP => {
            jobs::check_foreground(task, Signal::TTOU)
                .map_err(|error| if error == Error::IO { Error::NOTTY } else { error })?;
            jobs::own_session(task)?;
            let group = u32::try_from(task.read::<i32>(argument)?).map_err(|_| Error::INVAL)?;
            jobs::set_foreground(task, Pid(group))
        }
        TIOCSCTTY => {
            jobs::acquire(task, if argument.0 as u32 == 1 { Claim::Steal } else { Claim::IfFree })
        }
        TIOCNOTTY => {
            let foreground = jobs::release(task.shim, &task.cx, task.process.pid)?;
            task.shim.signal_group(&task.cx, foreground, Signal::CONT);
            Ok(())
        }
        _ => Err(Error::NOTTY),
    }
}

fn set_modes(task: &Task, request: u32, address: UserAddr) -> Result<()> {
    jobs::check_foreground(task, Signal::TTOU)?;
    let modes = task.read::<Termios>(address)?.into();
    if request != TCSETS {
        forward(task, TCSBRK, 0)?;
    }
    if request == TCSETSF {
        forward(task, TCFLSH, TCIFLUSH.into())?;
    }
    configure(task, |settings| settings.modes = modes)
}

fn configure(task: &Task, change: impl FnOnce(&mut Settings)) -> Result<()> {
    task.shim.configure_console(&task.cx, |settings| {
        change(settings);
        Ok(())
    })
}

/// Passes a request on to `tty`, and returns the count that it answers with, if any. A drain waits
/// even with `O_NONBLOCK`.
fn forward(task: &Task, request: u32, value: u64) -> Result<u32> {
    let mut count = 0u32;
    super::call(task, Instant::NEVER, |tty, handle| {
        let (input, output) = ([].as_slice().into(), count.as_mut_bytes().into());
        tty.control(&task.cx, handle, request, value, input, output).map_err(super::repeatable)
    })?;
    Ok(count)
}
