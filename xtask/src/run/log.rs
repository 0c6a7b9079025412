//! Relays the system log to standard error.

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};

/// A longer line is broken here.
const MAX_LINE_BYTES: u64 = 64 << 10;

/// Passes on whole lines, so that the command's own errors never land in the middle of one.
pub fn relay(port: impl Read) {
    // The terminal may be raw, and then adds no carriage return of its own.
    let ending: &[u8] = if io::stderr().is_terminal() { b"\r\n" } else { b"\n" };
    let (mut port, mut line) = (BufReader::new(port), Vec::new());
    while (&mut port).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|bytes| bytes > 0)
    {
        // The port is read even if nobody listens, or the guest would stall on it.
        let _ = io::stderr().write_all(&[line.trim_ascii_end(), ending].concat());
        line.clear();
    }
}
