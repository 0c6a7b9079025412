//! Sends this process's standard input to the guest.
//!
//! A failed write only means that QEMU has gone, which the console's reader reports.

use super::{Event, terminal};
use mortise_init::{Frame, MAX_PAYLOAD_BYTES, STDIN_WINDOW_FRAMES};
use std::{
    fs::File,
    io::{self, ErrorKind, IsTerminal, PipeWriter, Read, Write},
    iter,
    os::fd::AsFd,
    sync::mpsc::{Receiver, Sender},
};

/// Ctrl-], so many times in a row, abandons a run whose guest has stopped listening.
const ESCAPE_KEY: u8 = 0x1d;
const ESCAPE_PRESSES: usize = 3;

pub struct Input {
    /// Unbuffered, so that little is taken from a stream that the command leaves unread.
    stdin: File,
    console: PipeWriter,
    /// One for each [`Frame::Taken`].
    credits: Receiver<()>,
}

impl Input {
    pub fn new(console: PipeWriter, credits: Receiver<()>) -> io::Result<Self> {
        Ok(Self { stdin: io::stdin().as_fd().try_clone_to_owned()?.into(), console, credits })
    }

    /// Sends the stream in frames, no faster than the guest takes them.
    pub fn send_frames(mut self) -> io::Result<()> {
        // Reading a terminal from the background would stop this process, and QEMU with it.
        let readable = !self.stdin.is_terminal() || terminal::is_ours();
        let mut buffer = [0; MAX_PAYLOAD_BYTES];
        for () in iter::repeat_n((), STDIN_WINDOW_FRAMES).chain(&self.credits) {
            let bytes = if readable { read(&self.stdin, &mut buffer) } else { &[] };
            let frame = if bytes.is_empty() { Frame::StdinEnd } else { Frame::Stdin(bytes) };
            let mut encoded = Vec::new();
            frame.encode(&mut encoded);
            self.console.write_all(&encoded)?;
            if frame == Frame::StdinEnd {
                break;
            }
        }
        Ok(())
    }

    /// Sends what is typed, as it is.
    pub fn send_keys(mut self, events: &Sender<Event>) -> io::Result<()> {
        let (mut buffer, mut presses) = ([0; 256], 0);
        while let keys @ [_, ..] = read(&self.stdin, &mut buffer) {
            for &key in keys {
                presses = if key == ESCAPE_KEY { presses + 1 } else { 0 };
                if presses == ESCAPE_PRESSES {
                    let _ = events.send(Event::Escape);
                }
            }
            self.console.write_all(keys)?;
        }
        Ok(())
    }
}

/// The next bytes, or none at the end. An error is reported, and is the end.
fn read<'a>(mut stdin: &File, buffer: &'a mut [u8]) -> &'a [u8] {
    loop {
        match stdin.read(buffer) {
            Ok(bytes) => return &buffer[..bytes],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => {
                eprintln!("warning: cannot read standard input: {error}");
                return &[];
            }
        }
    }
}
