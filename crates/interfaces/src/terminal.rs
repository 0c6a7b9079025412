//! Terminals.
//!
//! Everything that a program can set is in [`Settings`], which the client keeps. It can therefore
//! open the console again, as it was, after the service has restarted.

use crate::processes::Pid;
use crate::stream::Stream;
use core::time::Duration;
use linux_raw_sys::general as linux;
use mortise_service::{Context, Handle, Result, Token, Wire, interface};

/// The number of control characters in [`Modes`].
pub const CONTROL_CHARACTERS: usize = linux::NCCS as usize;

/// The fields of Linux's `termios`, with its bits and indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Modes {
    /// `c_iflag`.
    pub input: u32,
    /// `c_oflag`.
    pub output: u32,
    /// `c_cflag`.
    pub control: u32,
    /// `c_lflag`.
    pub local: u32,
    /// `c_cc`. Zero disables a character.
    pub characters: [u8; CONTROL_CHARACTERS],
}

impl Modes {
    /// Whether input is edited, and read a line at a time.
    pub fn is_canonical(&self) -> bool {
        self.local & linux::ICANON != 0
    }

    /// `VMIN`: how many bytes a read that is not canonical waits for.
    pub fn minimum_bytes(&self) -> usize {
        self.characters[linux::VMIN as usize].into()
    }

    /// `VTIME`: how long such a read waits for the next byte.
    pub fn patience(&self) -> Duration {
        Duration::from_millis(100) * self.characters[linux::VTIME as usize].into()
    }
}

/// The modes that Linux gives a serial console.
impl Default for Modes {
    fn default() -> Self {
        use linux::*;
        let mut characters = [0; CONTROL_CHARACTERS];
        let keys = [
            (VINTR, b'C'),
            (VQUIT, b'\\'),
            (VERASE, b'?'),
            (VKILL, b'U'),
            (VEOF, b'D'),
            (VSTART, b'Q'),
            (VSTOP, b'S'),
            (VSUSP, b'Z'),
            (VREPRINT, b'R'),
            (VDISCARD, b'O'),
            (VWERASE, b'W'),
            (VLNEXT, b'V'),
        ];
        for (index, with_control) in keys {
            characters[index as usize] = with_control ^ 0x40;
        }
        characters[VMIN as usize] = 1;
        Self {
            input: ICRNL | IXON,
            output: OPOST | ONLCR,
            control: B115200 | CS8 | CREAD | HUPCL | CLOCAL,
            local: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
            characters,
        }
    }
}

/// The size of a terminal's screen. Zero is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Window {
    /// Lines of text.
    pub rows: u16,
    /// Characters in a line.
    pub columns: u16,
    /// Pixels across.
    pub width_pixels: u16,
    /// Pixels down.
    pub height_pixels: u16,
}

/// The session that a terminal controls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Session {
    /// Its leader.
    pub id: Pid,
    /// The process group that the keyboard's signals go to.
    pub foreground: Pid,
}

/// All that programs can set in a terminal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Settings {
    /// How it treats input and output.
    pub modes: Modes,
    /// Its size.
    pub window: Window,
    /// Whom it controls.
    pub session: Option<Session>,
}

/// An open terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Line {
    /// Its name in later calls.
    pub handle: Handle,
    /// Its readiness for reads and writes.
    pub token: Token,
    /// Readable while [`Terminal::next_event`] has something.
    pub events: Token,
}

/// A signal that the terminal wants sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Event {
    /// Linux's number for it.
    pub signal: u8,
    /// The group that was in the foreground at the time.
    pub group: Pid,
}

/// The console, pseudo-terminals, and their line discipline.
///
/// A read gives what there is, or `AGAIN`; waiting as `VMIN` and `VTIME` ask is the caller's part.
/// `control` knows `FIONREAD`, `TIOCOUTQ`, `TCFLSH`, `TCXONC`, and `TCSBRK`, which fails with
/// `AGAIN` until all output has left the device. A master also knows `TIOCPKT`, by value, and
/// `TIOCGPKT`. Where the other side of a pseudo-terminal has been closed, a read that finds nothing
/// fails with `IO`, as does a slave's write.
#[interface]
pub trait Terminal: Stream {
    /// Opens the console with `settings`. It has one client at a time, and another gets `BUSY`.
    /// While it is closed, input stays in the device.
    fn open_console(&self, cx: &Context, settings: Settings) -> Result<Line>;

    /// Makes a pseudo-terminal with `settings`, and opens its master. Events come only of calls
    /// that name the terminal: a master's write, and [`Terminal::configure`].
    fn open_master(&self, cx: &Context, settings: Settings) -> Result<Line>;

    /// Opens the slave of `master`, once more if it is open already.
    fn open_slave(&self, cx: &Context, master: Handle) -> Result<Line>;

    /// Changes the settings at once. It is safe to repeat.
    fn configure(&self, cx: &Context, file: Handle, settings: Settings) -> Result<()>;

    /// Takes the oldest event.
    fn next_event(&self, cx: &Context, file: Handle) -> Result<Option<Event>>;
}
