//! A terminal's `ioctl` requests. Questions about its settings take no call.

use super::End;
use super::jobs::{self, Claim};
use super::pseudo::{self, Master};
use crate::descriptor::OpenFlags;
use crate::signal::Signal;
use crate::task::Task;
use crate::user::UserAddr;
use core::sync::atomic::Ordering::SeqCst;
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

/// The older `struct termio`, which has the lower half of each field and the first characters.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Termio {
    flags: [u16; 4],
    discipline: u8,
    characters: [u8; 8],
    padding: u8,
}

impl Termio {
    fn new(modes: Modes) -> Self {
        let Termios { flags, discipline, characters } = modes.into();
        let characters = core::array::from_fn(|index| characters[index]);
        Self { flags: flags.map(|field| field as u16), discipline, characters, padding: 0 }
    }

    /// `modes`, with what this structure has replaced.
    fn over(self, modes: Modes) -> Modes {
        let mut whole = Termios::from(modes);
        for (field, lower) in whole.flags.iter_mut().zip(self.flags) {
            *field = *field & !0xffff | u32::from(lower);
        }
        whole.characters[..self.characters.len()].copy_from_slice(&self.characters);
        whole.into()
    }
}

/// Serves `request`, whose `argument` is an address or a plain value.
pub fn control(task: &Task, end: &End, request: u32, argument: UserAddr) -> Result<u64> {
    if end.is_hung_up() {
        return Err(if request == TIOCSPGRP { Error::NOTTY } else { Error::IO });
    }
    match (end, request) {
        (End::Master(master), TIOCGPTPEER) => {
            let flags = OpenFlags::from_bits_retain(argument.0 as u32);
            pseudo::open_peer(task, &master.pseudo, flags).map(|fd| fd.0 as u64)
        }
        (End::Master(master), _) => {
            control_master(task, end, master, request, argument).map(|()| 0)
        }
        _ => control_any(task, end, request, argument).map(|()| 0),
    }
}

/// A master can ask about the session without being part of it.
fn control_master(
    task: &Task,
    end: &End,
    Master { pseudo, .. }: &Master,
    request: u32,
    argument: UserAddr,
) -> Result<()> {
    let session = end.terminal().settings(task.shim, &task.cx).session;
    match request {
        TIOCGPTN => task.write(argument, &pseudo.number),
        TIOCGPTLCK => task.write(argument, &u32::from(pseudo.locked.load(SeqCst))),
        TIOCSPTLCK => task.read(argument).map(|lock: u32| pseudo.locked.store(lock != 0, SeqCst)),
        TIOCPKT => forward(task, end, request, task.read::<u32>(argument)?.into()).map(drop),
        TIOCGPKT => task.write(argument, &forward(task, end, request, 0)?),
        TIOCGPGRP => task.write(argument, &session.map_or(0, |session| session.foreground.0)),
        TIOCGSID => task.write(argument, &session.ok_or(Error::NOTTY)?.id.0),
        TIOCSIG => {
            let mut allowed = [Signal::INT, Signal::QUIT, Signal::TSTP].into_iter();
            let signal = allowed.find(|signal| u32::from(signal.number()) == argument.0 as u32);
            let signal = signal.ok_or(Error::INVAL)?;
            if let Some(session) = session {
                task.shim.signal_group(&task.cx, session.foreground, signal);
            }
            Ok(())
        }
        _ => control_any(task, end, request, argument),
    }
}

fn control_any(task: &Task, end: &End, request: u32, argument: UserAddr) -> Result<()> {
    let terminal = &end.terminal();
    let settings = terminal.settings(task.shim, &task.cx);
    match request {
        TCGETS => task.write(argument, &Termios::from(settings.modes)),
        TCGETA => task.write(argument, &Termio::new(settings.modes)),
        TCSETS | TCSETSW | TCSETSF => {
            set_modes(task, end, request, task.read::<Termios>(argument)?.into())
        }
        TCSETA | TCSETAW | TCSETAF => {
            set_modes(task, end, request, task.read::<Termio>(argument)?.over(settings.modes))
        }
        TIOCGWINSZ => {
            let Window { rows, columns, width_pixels, height_pixels } = settings.window;
            task.write(argument, &[rows, columns, width_pixels, height_pixels])
        }
        TIOCSWINSZ => {
            let [rows, columns, width_pixels, height_pixels] = task.read(argument)?;
            let window = Window { rows, columns, width_pixels, height_pixels };
            configure(task, end, |settings| settings.window = window)
        }
        TIOCGETD => task.write(argument, &u32::from(N_TTY)),
        FIONREAD | TIOCOUTQ => task.write(argument, &forward(task, end, request, 0)?),
        TCSBRK | TCSBRKP | TCFLSH | TCXONC => {
            jobs::check_foreground(task, terminal, Signal::TTOU)?;
            // No terminal sends breaks, so all that is left of either request is the drain.
            forward(task, end, if request == TCSBRKP { TCSBRK } else { request }, argument.0)
                .map(drop)
        }
        TIOCGPGRP => task.write(argument, &jobs::own_session(task, terminal)?.foreground.0),
        TIOCGSID => task.write(argument, &jobs::own_session(task, terminal)?.id.0),
        TIOCSPGRP => {
            jobs::check_foreground(task, terminal, Signal::TTOU)
                .map_err(|error| if error == Error::IO { Error::NOTTY } else { error })?;
            jobs::own_session(task, terminal)?;
            let group = u32::try_from(task.read::<i32>(argument)?).map_err(|_| Error::INVAL)?;
            jobs::set_foreground(task, terminal, Pid(group))
        }
        TIOCSCTTY => jobs::acquire(
            task,
            terminal,
            if argument.0 as u32 == 1 { Claim::Steal } else { Claim::IfFree },
        ),
        TIOCNOTTY => jobs::give_up(task, terminal),
        _ => Err(Error::NOTTY),
    }
}

fn set_modes(task: &Task, end: &End, request: u32, modes: Modes) -> Result<()> {
    jobs::check_foreground(task, &end.terminal(), Signal::TTOU)?;
    if !matches!(request, TCSETS | TCSETA) {
        forward(task, end, TCSBRK, 0)?;
    }
    if matches!(request, TCSETSF | TCSETAF) {
        forward(task, end, TCFLSH, TCIFLUSH.into())?;
    }
    configure(task, end, |settings| settings.modes = modes)
}

fn configure(task: &Task, end: &End, change: impl FnOnce(&mut Settings)) -> Result<()> {
    end.terminal().configure(task.shim, &task.cx, |settings| {
        change(settings);
        Ok(())
    })?;
    end.send_signals(task);
    Ok(())
}

/// Passes a request on to `tty`, and returns the count that it answers with, if any. A drain waits
/// even with `O_NONBLOCK`.
fn forward(task: &Task, end: &End, request: u32, value: u64) -> Result<u32> {
    let mut count = 0u32;
    end.call(task, Instant::NEVER, |tty, handle| {
        let (input, output) = ([].as_slice().into(), count.as_mut_bytes().into());
        tty.control(&task.cx, handle, request, value, input, output).map_err(super::repeatable)
    })?;
    Ok(count)
}
