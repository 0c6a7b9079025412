//! Reads the guest's console, and sorts what it says into output, errors and events.
//!
//! [`mortise_init`] describes the conversation.

use super::{Event, machine::Port};
use mortise_init::{Decoded, Frame, Marker, Mode, Scanner};
use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::fd::AsFd,
    sync::mpsc::Sender,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Before the first marker. Only a failure says anything.
    Booting,
    /// Between two markers, the console is the command's terminal.
    Terminal,
    Frames,
    /// The exit status has come.
    Done,
}

pub struct Console<Out = File, Err = io::Stderr> {
    marker: Marker,
    mode: Mode,
    phase: Phase,
    scanner: Scanner,
    /// The start of a frame whose end has not come.
    partial: Vec<u8>,
    stdout: Out,
    stderr: Err,
    events: Sender<Event>,
    credits: Sender<()>,
}

impl Console {
    /// A console that writes, unbuffered, to this process's streams.
    pub fn new(
        marker: Marker,
        mode: Mode,
        events: Sender<Event>,
        credits: Sender<()>,
    ) -> io::Result<Self> {
        let stdout = io::stdout().as_fd().try_clone_to_owned()?.into();
        Ok(Self::writing_to((stdout, io::stderr()), marker, mode, events, credits))
    }
}

impl<Out: Write, Err: Write> Console<Out, Err> {
    fn writing_to(
        (stdout, stderr): (Out, Err),
        marker: Marker,
        mode: Mode,
        events: Sender<Event>,
        credits: Sender<()>,
    ) -> Self {
        let (phase, scanner, partial) = (Phase::Booting, Scanner::new(marker), Vec::new());
        Self { marker, mode, phase, scanner, partial, stdout, stderr, events, credits }
    }

    /// Reads `port` until QEMU closes it.
    pub fn relay(mut self, mut port: Port) {
        let mut reader = BufReader::new(port.from_guest);
        while let Ok(piece @ [_, ..]) = reader.fill_buf() {
            let (was_done, bytes) = (self.phase == Phase::Done, piece.len());
            if let Err(error) = self.receive(piece) {
                return self.tell(Event::OutputFailed(error));
            }
            reader.consume(bytes);
            if self.phase == Phase::Done && !was_done {
                // If this is lost the guest stays on, and is killed a little later.
                let _ = port.to_guest.write_all(&self.marker.bytes());
            }
        }
        self.tell(Event::Closed);
    }

    fn receive(&mut self, mut piece: &[u8]) -> io::Result<()> {
        while let Phase::Booting | Phase::Terminal = self.phase {
            let mut text = Vec::new();
            let rest = self.scanner.scan(piece, &mut text);
            match self.phase {
                Phase::Booting => self.stderr.write_all(&text)?,
                _ => self.stdout.write_all(&text)?,
            }
            let Some(rest) = rest else { return Ok(()) };
            piece = rest;
            if self.phase == Phase::Booting {
                self.tell(Event::Ready);
            }
            self.phase = match (self.phase, self.mode) {
                (Phase::Booting, Mode::Terminal(..)) => Phase::Terminal,
                _ => Phase::Frames,
            };
        }
        self.partial.extend_from_slice(piece);
        while let Some((decoded, bytes)) = Frame::decode(&self.partial) {
            match decoded {
                Decoded::Frame(Frame::Stdout(output)) => self.stdout.write_all(output)?,
                Decoded::Frame(Frame::Stderr(text)) | Decoded::Stray(text) => {
                    self.stderr.write_all(text)?;
                }
                // Nobody is waiting for a credit once the input has ended.
                Decoded::Frame(Frame::Taken) => self.credits.send(()).unwrap_or(()),
                Decoded::Frame(Frame::Exit(status)) => {
                    self.phase = Phase::Done;
                    self.tell(Event::Exited(status));
                }
                Decoded::Frame(Frame::Stdin(_) | Frame::StdinEnd) => {}
            }
            self.partial.drain(..bytes);
        }
        Ok(())
    }

    fn tell(&self, event: Event) {
        // The run may have ended already, for another reason.
        let _ = self.events.send(event);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use mortise_init::Window;
    use std::sync::mpsc;

    const MARKER: Marker = Marker(42);

    fn encoded(frame: Frame) -> Vec<u8> {
        let mut bytes = Vec::new();
        frame.encode(&mut bytes);
        bytes
    }

    /// Checks that `stream` gives this output and status 7, in pieces of every size.
    fn check(mode: Mode, stream: &[&[u8]], expected_stdout: &[u8], expected_stderr: &[u8]) {
        let stream = stream.concat();
        for piece_bytes in 1..=stream.len() {
            let ((events, inbox), (credits, _)) = (mpsc::channel(), mpsc::channel());
            let mut console = Console::writing_to((vec![], vec![]), MARKER, mode, events, credits);
            stream.chunks(piece_bytes).for_each(|piece| console.receive(piece).unwrap());
            assert_eq!((&*console.stdout, &*console.stderr), (expected_stdout, expected_stderr));
            let events: Vec<_> = inbox.try_iter().collect();
            assert!(matches!(events[..], [Event::Ready, Event::Exited(7)]), "{events:?}");
        }
    }

    #[test]
    fn with_pipes_only_the_commands_output_reaches_stdout() {
        let binary = [&MARKER.bytes()[..], &encoded(Frame::Exit(0))].concat();
        let [stdout, stderr, exit] =
            [Frame::Stdout(&binary), Frame::Stderr(b"error "), Frame::Exit(7)].map(encoded);
        let stream = [b"firmware ", &MARKER.bytes()[..], &stdout, &stderr, b"stray", &exit];
        check(Mode::Pipes(MARKER), &stream, &binary, b"firmware error stray");
    }

    #[test]
    fn a_terminals_output_is_never_taken_for_a_frame() {
        let screen = [b"$ \xff", &encoded(Frame::Exit(0))[..]].concat();
        let stream = [&MARKER.bytes()[..], &screen, &MARKER.bytes(), &encoded(Frame::Exit(7))];
        check(Mode::Terminal(MARKER, Window::CLASSIC), &stream, &screen, b"");
    }
}
