//! The line discipline: what each typed byte does. It knows nothing of the device.

use crate::input::{Input, Mark};
use crate::output::{BACKSPACE, Output, TAB_COLUMNS, is_continuation};
use linux_raw_sys::general::*;
use mortise_interfaces::terminal::Modes;
use mortise_service::Result;

const SIGNAL_KEYS: [(u32, u32); 3] = [(VINTR, SIGINT), (VQUIT, SIGQUIT), (VSUSP, SIGTSTP)];

/// Whether output is being sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Running,
    /// By the stop key, until the start key.
    Paused,
    /// By `tcflow`, which alone undoes it.
    Suspended,
}

/// How much an editing key takes back.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Erase {
    Character,
    Word,
    Line,
}

pub struct Discipline {
    modes: Modes,
    pub input: Input,
    pub output: Output,
    pub flow: Flow,
    /// The queues that have been flushed, as `TIOCPKT_` bits, until a master takes note.
    pub flushed: u8,
    /// The next byte has no special meaning.
    quoting: bool,
    /// Under `ECHOPRT`, a `\` has opened a run of erased characters.
    erasing: bool,
}

impl Discipline {
    pub fn new() -> Result<Self> {
        Ok(Self {
            modes: Modes::default(),
            input: Input::new()?,
            output: Output::new()?,
            flow: Flow::Running,
            flushed: 0,
            quoting: false,
            erasing: false,
        })
    }

    pub fn modes(&self) -> Modes {
        self.modes
    }

    pub fn set_modes(&mut self, modes: Modes) {
        if modes.is_canonical() != self.modes.is_canonical() {
            self.input.regroup(&modes);
            (self.quoting, self.erasing) = (false, false);
        }
        self.modes = modes;
        if !self.has_input(IXON) {
            self.unpause();
        }
    }

    pub fn flush_input(&mut self) {
        self.input.clear();
        (self.quoting, self.erasing) = (false, false);
        self.flushed |= TIOCPKT_FLUSHREAD as u8;
    }

    pub fn flush_output(&mut self) {
        self.output.clear();
        self.flushed |= TIOCPKT_FLUSHWRITE as u8;
    }

    /// Acts on a typed byte, for which the input must have room. It returns the signal that the
    /// byte asks for.
    pub fn receive(&mut self, mut byte: u8) -> Option<u8> {
        if self.has_input(ISTRIP) {
            byte &= 0x7f;
        }
        if self.has_input(IUCLC) && self.has_local(IEXTEN) {
            byte.make_ascii_lowercase();
        }
        if core::mem::take(&mut self.quoting) {
            self.insert(byte);
            return None;
        }
        if self.has_input(IXON) && self.control_flow(byte) {
            return None;
        }
        if self.has_local(ISIG)
            && let Some(&(_, signal)) = SIGNAL_KEYS.iter().find(|(key, _)| self.is(*key, byte))
        {
            self.interrupt(byte);
            return Some(signal as u8);
        }
        match byte {
            b'\r' if self.has_input(IGNCR) => {}
            b'\r' if self.has_input(ICRNL) => self.accept(b'\n'),
            b'\n' if self.has_input(INLCR) => self.accept(b'\r'),
            // Outside canonical mode, a line feed typed as such is a control character like any.
            b'\n' if !self.modes.is_canonical() => self.insert(byte),
            _ => self.accept(byte),
        }
        None
    }

    /// Starts or stops output, and says whether that was all that `byte` does.
    fn control_flow(&mut self, byte: u8) -> bool {
        let (start, stop) = (self.is(VSTART, byte), self.is(VSTOP, byte));
        if start || (!stop && self.has_input(IXANY)) {
            self.unpause();
        } else if stop && self.flow == Flow::Running {
            self.flow = Flow::Paused;
        }
        start || stop
    }

    fn unpause(&mut self) {
        if self.flow == Flow::Paused {
            self.flow = Flow::Running;
        }
    }

    fn interrupt(&mut self, key: u8) {
        if !self.has_local(NOFLSH) {
            self.flush_input();
            self.flush_output();
        }
        self.unpause();
        self.echo(key);
    }

    fn accept(&mut self, byte: u8) {
        if self.modes.is_canonical() {
            self.edit(byte);
        } else if byte == b'\n' {
            self.show(b"\n");
            self.input.push(byte, Mark::Plain);
        } else {
            self.insert(byte);
        }
    }

    fn edit(&mut self, byte: u8) {
        let extended = self.has_local(IEXTEN);
        if self.is(VERASE, byte) {
            self.erase(Erase::Character, byte);
        } else if extended && self.is(VWERASE, byte) {
            self.erase(Erase::Word, byte);
        } else if self.is(VKILL, byte) {
            self.erase(Erase::Line, byte);
        } else if extended && self.is(VLNEXT, byte) {
            self.quoting = true;
            self.finish_erasing();
            if self.has_local(ECHOCTL) {
                self.show(&[b'^', BACKSPACE]);
            }
        } else if extended && self.has_local(ECHO) && self.is(VREPRINT, byte) {
            self.finish_erasing();
            self.echo(byte);
            self.show(b"\n");
            self.echo_line_from(0);
        } else if byte == b'\n' {
            if self.has_local(ECHO | ECHONL) {
                self.output.write(&self.modes, b"\n");
            }
            self.input.push(byte, Mark::EndOfLine);
        } else if self.is(VEOF, byte) {
            self.input.push(0, Mark::EndOfFile);
        } else if self.is(VEOL, byte) || (extended && self.is(VEOL2, byte)) {
            self.echo(byte);
            self.input.push(byte, Mark::EndOfLine);
        } else {
            self.insert(byte);
        }
    }

    fn insert(&mut self, byte: u8) {
        self.finish_erasing();
        if self.input.line().is_empty() {
            self.output.set_margin();
        }
        self.echo(byte);
        if !(self.modes.is_canonical() && self.input.line_is_full()) {
            self.input.push(byte, Mark::Plain);
        }
    }

    fn erase(&mut self, extent: Erase, key: u8) {
        if self.input.line().is_empty() {
            return;
        }
        let rubs_out_lines = ECHOK | ECHOKE | ECHOE;
        if extent == Erase::Line && self.modes.local & rubs_out_lines != rubs_out_lines {
            self.input.truncate_line(0);
            self.finish_erasing();
            self.echo(key);
            if self.has_local(ECHOK) {
                self.show(b"\n");
            }
            return;
        }
        let mut in_word = false;
        while let Some((start, first)) = self.last_character() {
            // Linux classifies bytes as Latin-1, in which the leading bytes of UTF-8 are letters.
            let is_word = char::from(first).is_alphanumeric() || first == b'_';
            if extent == Erase::Word && in_word && !is_word {
                break;
            }
            in_word = is_word;
            if self.has_local(ECHOPRT) {
                if !core::mem::replace(&mut self.erasing, true) {
                    self.show(b"\\");
                }
                self.echo_line_from(start);
            } else if extent == Erase::Character && !self.has_local(ECHOE) {
                self.echo(key);
            } else {
                self.rub_out(start, first);
            }
            self.input.truncate_line(start);
            if extent == Erase::Character {
                break;
            }
        }
        if self.input.line().is_empty() {
            self.finish_erasing();
        }
    }

    /// Where the line's last character starts, and its first byte.
    fn last_character(&self) -> Option<(usize, u8)> {
        let mut bytes = self.input.line().iter().copied().enumerate();
        bytes.rfind(|&(_, byte)| !is_continuation(&self.modes, byte))
    }

    /// Takes the character at `start` in the line off the screen.
    fn rub_out(&mut self, start: usize, first: u8) {
        if first != b'\t' {
            return (0..self.width(first)).for_each(|_| self.show(&[BACKSPACE, b' ', BACKSPACE]));
        }
        let before = &self.input.line()[..start];
        let (origin, since) = match before.iter().rposition(|&byte| byte == b'\t') {
            Some(tab) => (0, &before[tab + 1..]),
            None => (self.output.margin(), before),
        };
        let column = origin + since.iter().map(|&byte| self.width(byte)).sum::<usize>();
        self.show(&[BACKSPACE; TAB_COLUMNS][column % TAB_COLUMNS..]);
    }

    /// The columns taken by the echo of `byte`, which is not a tab.
    fn width(&self, byte: u8) -> usize {
        if byte.is_ascii_control() {
            if self.has_local(ECHOCTL) { 2 } else { 0 }
        } else {
            usize::from(!is_continuation(&self.modes, byte))
        }
    }

    fn finish_erasing(&mut self) {
        if core::mem::take(&mut self.erasing) {
            self.show(b"/");
        }
    }

    fn echo_line_from(&mut self, start: usize) {
        (start..self.input.line().len()).for_each(|index| self.echo(self.input.line()[index]));
    }

    /// Shows a typed byte, a control character perhaps as `^C`.
    fn echo(&mut self, byte: u8) {
        if self.has_local(ECHOCTL) && byte.is_ascii_control() && byte != b'\t' {
            self.show(&[b'^', byte ^ 0x40]);
        } else {
            self.show(&[byte]);
        }
    }

    fn show(&mut self, bytes: &[u8]) {
        if self.has_local(ECHO) {
            self.output.write(&self.modes, bytes);
        }
    }

    /// Whether `byte` is the control character at `index`.
    fn is(&self, index: u32, byte: u8) -> bool {
        byte != 0 && self.modes.characters[index as usize] == byte
    }

    fn has_input(&self, flags: u32) -> bool {
        self.modes.input & flags != 0
    }

    fn has_local(&self, flags: u32) -> bool {
        self.modes.local & flags != 0
    }
}
