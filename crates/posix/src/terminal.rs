//! The console. `tty` leaves its settings to the client, so each process has a copy of them.

use crate::file::Served;
use crate::link::{CX, PROC, RUNNER};
use crate::lock::Lock;
use crate::{process, wait};
use linux_raw_sys::general::{self as linux, termios, winsize};
use linux_raw_sys::ioctl::{TCFLSH, TCSBRK, TCSETS, TCSETSF};
use mortise_interfaces::files::FileKind;
use mortise_interfaces::processes::{Pid, Selector};
use mortise_interfaces::stream::Stream;
use mortise_interfaces::terminal::{Line, Modes, Session, Settings, Terminal, Window};
use mortise_native::{Endpoint, Runner};
use mortise_service::{Error, Remote, Result, Token};

const TTY: Remote = Endpoint::Tty.remote();

pub struct Console {
    settings: Option<Settings>,
    /// In the process that opened it, which sends the keyboard's signals while it waits.
    pub line: Option<Line>,
}

pub static CONSOLE: Lock<Console> = Lock::new(Console { settings: None, line: None });

impl Console {
    pub fn settings(&self) -> Settings {
        self.settings.unwrap_or_default()
    }

    pub fn inherit(&mut self, settings: Settings) {
        self.settings = Some(settings);
    }
}

pub fn open() -> Result<Served> {
    let mut console = CONSOLE.lock();
    let line = TTY.open_console(CX, console.settings())?;
    console.line = Some(line);
    let like = Served::in_fs(line.handle, FileKind::Character);
    Ok(Served { endpoint: Endpoint::Tty, token: Some(line.token), ..like })
}

/// What to watch for [`send_keyboard_signals`], if that is this process's part.
pub fn keyboard() -> Option<Token> {
    let console = CONSOLE.lock();
    console.line.filter(|_| console.settings().session.is_some()).map(|line| line.events)
}

pub fn send_keyboard_signals() {
    let Some(line) = CONSOLE.lock().line else { return };
    while let Ok(Some(event)) = TTY.next_event(CX, line.handle) {
        // The group may have ended.
        let _ = RUNNER.signal(CX, Selector::Group(event.group), event.signal);
    }
}

fn configure(line: &Served, change: impl FnOnce(&mut Settings)) -> Result<()> {
    let mut console = CONSOLE.lock();
    let mut settings = console.settings();
    change(&mut settings);
    TTY.configure(CX, line.handle, settings).map(|()| console.inherit(settings))
}

/// A request whose argument is a number.
pub fn control(line: &Served, request: u32, value: u64) -> Result<()> {
    let ask = || TTY.control(CX, line.handle, request, value, [][..].into(), (&mut [][..]).into());
    wait::until(line.token.ok_or(Error::NOTTY)?, || wait::unless_blocked(ask())).map(drop)
}

pub fn modes() -> termios {
    let Modes { input, output, control, local, characters } = CONSOLE.lock().settings().modes;
    termios {
        c_iflag: input,
        c_oflag: output,
        c_cflag: control,
        c_lflag: local,
        c_line: 0,
        c_cc: characters,
    }
}

pub fn set_modes(line: &Served, request: u32, new: &termios) -> Result<()> {
    if request != TCSETS {
        control(line, TCSBRK, 1)?;
    }
    if request == TCSETSF {
        control(line, TCFLSH, linux::TCIFLUSH.into())?;
    }
    let termios { c_iflag: input, c_oflag: output, c_cflag: control, c_lflag: local, c_cc, .. } =
        *new;
    configure(line, |it| it.modes = Modes { input, output, control, local, characters: c_cc })
}

pub fn size() -> winsize {
    let Window { rows, columns, width_pixels, height_pixels } = CONSOLE.lock().settings().window;
    winsize { ws_row: rows, ws_col: columns, ws_xpixel: width_pixels, ws_ypixel: height_pixels }
}

pub fn set_size(line: &Served, size: &winsize) -> Result<()> {
    let winsize { ws_row: rows, ws_col: columns, ws_xpixel, ws_ypixel } = *size;
    let window = Window { rows, columns, width_pixels: ws_xpixel, height_pixels: ws_ypixel };
    configure(line, |settings| settings.window = window)
}

pub fn foreground() -> Result<Pid> {
    CONSOLE.lock().settings().session.map(|it| it.foreground).ok_or(Error::NOTTY)
}

/// Puts a group of the caller's session in the foreground: `group`, or else the caller's.
pub fn set_foreground(line: &Served, group: Option<Pid>) -> Result<()> {
    let own = PROC.describe(CX, process::id()?)?;
    let session = Session { id: own.session, foreground: group.unwrap_or(own.group) };
    configure(line, |settings| settings.session = Some(session))
}
