//! The system log: a ring that the supervisor reads, and a serial port.

use crate::sync::SpinLock;
use crate::{arch, clock};
use core::fmt::{self, Write};
use mortise_service::system::LogExtent;

const RING_BYTES: usize = 64 << 10;

struct Log {
    ring: [u8; RING_BYTES],
    /// Bytes written since boot.
    end: u64,
    print: bool,
}

static LOG: SpinLock<Log> = SpinLock::new(Log { ring: [0; RING_BYTES], end: 0, print: false });

impl Log {
    fn push(&mut self, byte: u8) {
        self.ring[self.end as usize % RING_BYTES] = byte;
        self.end += 1;
        if self.print {
            arch::log_byte(byte);
        }
    }

    fn line(&mut self, name: &str, text: fmt::Arguments<'_>) {
        let time = clock::now().since_boot();
        // `write_str` cannot fail.
        let _ = write!(self, "[{:4}.{:06}] {name}: {text}", time.as_secs(), time.subsec_micros());
        self.push(b'\n');
    }
}

impl Write for Log {
    /// Control characters become spaces, so that no service can forge another's line.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(|byte| self.push(if byte.is_ascii_control() { b' ' } else { byte }));
        Ok(())
    }
}

/// Adds a line, and prints it.
pub fn write(name: &str, text: fmt::Arguments<'_>) {
    let mut log = LOG.lock();
    log.print = true;
    log.line(name, text);
}

/// Adds a line that is not worth printing.
pub fn note(name: &str, text: fmt::Arguments<'_>) {
    let mut log = LOG.lock();
    log.print = false;
    log.line(name, text);
}

/// Adds a line in the kernel's name, and prints it.
macro_rules! log {
    ($($text:tt)*) => { $crate::log::write("kernel", format_args!($($text)*)) };
}

pub(crate) use log;

/// Copies the log from `position`, or from the first whole line that is kept.
pub fn read(position: u64, into: &mut [u8]) -> LogExtent {
    let log = LOG.lock();
    let byte = |position: u64| log.ring[position as usize % RING_BYTES];
    let oldest = log.end.saturating_sub(RING_BYTES as u64);
    let start = if position >= oldest {
        position.min(log.end)
    } else {
        (oldest..log.end).find(|&at| byte(at) == b'\n').map_or(log.end, |at| at + 1)
    };
    let bytes = into.iter_mut().zip(start..log.end).map(|(slot, at)| *slot = byte(at)).count();
    LogExtent { start, bytes }
}

/// Frees the log for the last words of a system whose other cores have been stopped.
pub fn seize() {
    // SAFETY: the holder, if any, halts at its next chance. At worst two lines are mixed.
    unsafe { LOG.inherit(|_| ()) }
}
