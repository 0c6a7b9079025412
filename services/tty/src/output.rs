//! Bytes on their way to the screen, processed as the output modes ask.

use linux_raw_sys::general::{IUTF8, OCRNL, OLCUC, ONLCR, ONLRET, ONOCR, OPOST, TABDLY, XTABS};
use mortise_fallible::Vec;
use mortise_interfaces::terminal::Modes;
use mortise_service::Result;

/// Programs may write while less than this is queued.
const WRITER_LIMIT_BYTES: usize = 4096;
/// The most that [`Output::write`] may be given at once by a program.
pub const CHUNK_BYTES: usize = 1024;
pub const TAB_COLUMNS: usize = 8;
/// Holds a last chunk of nothing but expanded tabs, so only echoes are ever dropped.
const CAPACITY_BYTES: usize = WRITER_LIMIT_BYTES + CHUNK_BYTES * TAB_COLUMNS;

pub const BACKSPACE: u8 = 8;

/// Whether `byte` is a later byte of a character, and so takes no column of its own.
pub fn is_continuation(modes: &Modes, byte: u8) -> bool {
    modes.input & IUTF8 != 0 && byte & 0xc0 == 0x80
}

pub struct Output {
    queue: Vec<u8>,
    /// Where the cursor will be once the queue has been sent.
    column: usize,
    /// The column at which the line being edited starts.
    margin: usize,
}

impl Output {
    pub fn new() -> Result<Self> {
        let mut queue = Vec::new();
        queue.reserve(CAPACITY_BYTES)?;
        Ok(Self { queue, column: 0, margin: 0 })
    }

    pub fn queued(&self) -> &[u8] {
        &self.queue
    }

    /// Forgets the first `count` queued bytes.
    pub fn discard(&mut self, count: usize) {
        self.queue.drain(..count.min(self.queue.len()));
    }

    pub fn clear(&mut self) {
        self.queue.clear();
    }

    /// Whether a program may write another chunk.
    pub fn has_room(&self) -> bool {
        self.queue.len() < WRITER_LIMIT_BYTES
    }

    pub fn margin(&self) -> usize {
        self.margin
    }

    /// Notes that a line of input starts at the cursor.
    pub fn set_margin(&mut self) {
        self.margin = self.column;
    }

    pub fn write(&mut self, modes: &Modes, bytes: &[u8]) {
        if modes.output & OPOST == 0 {
            self.append(bytes);
        } else {
            bytes.iter().for_each(|&byte| self.process(modes, byte));
        }
    }

    fn process(&mut self, modes: &Modes, byte: u8) {
        let has = |flag| modes.output & flag != 0;
        match byte {
            b'\n' => {
                self.append(if has(ONLCR) { b"\r\n" } else { b"\n" });
                if has(ONLCR | ONLRET) {
                    self.column = 0;
                }
                self.set_margin();
            }
            b'\r' if has(ONOCR) && self.column == 0 => {}
            b'\r' => {
                self.append(if has(OCRNL) { b"\n" } else { b"\r" });
                if !has(OCRNL) || has(ONLRET) {
                    (self.column, self.margin) = (0, 0);
                }
            }
            b'\t' => {
                let width = TAB_COLUMNS - self.column % TAB_COLUMNS;
                let spaces = &[b' '; TAB_COLUMNS][..width];
                self.append(if modes.output & TABDLY == XTABS { spaces } else { b"\t" });
                self.column += width;
            }
            BACKSPACE => {
                self.append(&[byte]);
                self.column = self.column.saturating_sub(1);
            }
            _ => {
                self.append(&[if has(OLCUC) { byte.to_ascii_uppercase() } else { byte }]);
                let visible = !byte.is_ascii_control() && !is_continuation(modes, byte);
                self.column += usize::from(visible);
            }
        }
    }

    fn append(&mut self, bytes: &[u8]) {
        let count = bytes.len().min(CAPACITY_BYTES - self.queue.len());
        self.queue.extend_from_slice(&bytes[..count]).expect("the capacity is reserved");
    }
}
