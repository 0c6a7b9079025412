//! Runs the command on three pipes, and relays them in frames on a raw console.
//!
//! Init's ends of the pipes never block, so input that the command is not reading cannot hold up
//! its output. Writing to the console does block, and that slows a command to the host's pace.

use crate::{Context, Result, command, console::Console, programs::Programs};
use alloc::vec::Vec;
use core::ops::ControlFlow;
use mortise_guest::{
    Errno, Fd, io,
    linux::{POLLIN, POLLOUT, SIGCHLD},
    process,
    signal::{self, Signals},
};
use mortise_init::{Decoded, Description, Frame, MAX_PAYLOAD_BYTES};

/// Returns the command's status, once all its output has been sent.
pub fn run(description: &Description, console: &Console) -> Result<u8> {
    let pipe = || io::pipe().to("make a pipe");
    let (stdin, stdout, stderr) = (pipe()?, pipe()?, pipe()?);
    signal::wake_on(SIGCHLD).to("catch SIGCHLD")?;
    // Init keeps the writer, for the programs that it restarts.
    let log = pipe()?;
    let mut programs = Programs::start(&description.programs, log.writer)?;
    let child = command::spawn(&description.command, || {
        stdin.reader.duplicate_to(Fd::STDIN)?;
        stdout.writer.duplicate_to(Fd::STDOUT)?;
        stderr.writer.duplicate_to(Fd::STDERR)?;
        process::start_session()
    })?;
    for fd in [stdin.reader, stdout.writer, stderr.writer] {
        fd.close().to("close a pipe")?;
    }
    for fd in [stdin.writer, stdout.reader, stderr.reader, log.reader] {
        fd.set_nonblocking().to("make a pipe non-blocking")?;
    }

    let mut host = Host { console, outgoing: Vec::new() };
    let mut input = Input { pipe: Some(stdin.writer), received: Vec::new(), written: 0 };
    let mut outputs = [
        Output { pipe: Some(stdout.reader), frame: |bytes| Frame::Stdout(bytes) },
        Output { pipe: Some(stderr.reader), frame: |bytes| Frame::Stderr(bytes) },
        Output { pipe: Some(log.reader), frame: |bytes| Frame::Stderr(bytes) },
    ];
    let status = 'relay: loop {
        while let Some(ended) = process::try_wait().to("wait for the command")? {
            if ended.pid == child {
                break 'relay ended.status;
            }
            programs.note(ended)?;
        }
        let wanted = [
            (Some(console.fd), POLLIN),
            (input.full_pipe(), POLLOUT),
            (outputs[0].pipe, POLLIN),
            (outputs[1].pipe, POLLIN),
            (outputs[2].pipe, POLLIN),
        ];
        let [sent, _, ready @ ..] = io::poll(wanted, Signals::ALL.without(SIGCHLD)).to("poll")?;
        if sent {
            input.received.extend_from_slice(console.read(&mut [0; 4096])?);
        }
        input.deliver(&mut host)?;
        for (output, _) in outputs.iter_mut().zip(ready).filter(|&(_, ready)| ready) {
            let _ = output.relay(&mut host)?;
        }
    };
    command::kill_survivors()?;
    for output in &mut outputs {
        while output.relay(&mut host)?.is_continue() {}
    }
    Ok(status)
}

struct Host<'a> {
    console: &'a Console,
    outgoing: Vec<u8>,
}

impl Host<'_> {
    fn send(&mut self, frame: Frame) -> Result<()> {
        self.outgoing.clear();
        frame.encode(&mut self.outgoing);
        self.console.write(&self.outgoing)
    }
}

struct Input {
    /// `None` once either side has closed it.
    pipe: Option<Fd>,
    /// From the host and not yet delivered. The window keeps it small.
    received: Vec<u8>,
    /// How much of the first frame's payload is already in the pipe.
    written: usize,
}

impl Input {
    /// The pipe, if a frame is waiting for room in it.
    fn full_pipe(&self) -> Option<Fd> {
        self.pipe.filter(|_| Frame::decode(&self.received).is_some())
    }

    fn deliver(&mut self, host: &mut Host) -> Result<()> {
        while let Some((decoded, length)) = Frame::decode(&self.received) {
            match (decoded, self.pipe) {
                (Decoded::Frame(Frame::Stdin(bytes)), Some(_)) if self.written == bytes.len() => {
                    self.written = 0;
                    host.send(Frame::Taken)?;
                }
                (Decoded::Frame(Frame::Stdin(bytes)), Some(pipe)) => {
                    match pipe.write(&bytes[self.written..]) {
                        Ok(written) => self.written += written,
                        Err(Errno::EAGAIN) => break,
                        // With nothing more taken, the host stops reading its own input.
                        Err(Errno::EPIPE) => close(&mut self.pipe)?,
                        Err(errno) => return Err(errno).to("write the command's input"),
                    }
                    continue;
                }
                (Decoded::Frame(Frame::StdinEnd), _) => close(&mut self.pipe)?,
                _ => {}
            }
            self.received.drain(..length);
        }
        Ok(())
    }
}

struct Output {
    /// `None` once every writer has closed it.
    pipe: Option<Fd>,
    frame: fn(&[u8]) -> Frame,
}

impl Output {
    /// Sends one frame, or breaks if the pipe is empty.
    fn relay(&mut self, host: &mut Host) -> Result<ControlFlow<()>> {
        let Some(pipe) = self.pipe else { return Ok(ControlFlow::Break(())) };
        match pipe.read(&mut [0; MAX_PAYLOAD_BYTES]) {
            Ok([]) => close(&mut self.pipe).map(ControlFlow::Break),
            Ok(bytes) => host.send((self.frame)(bytes)).map(ControlFlow::Continue),
            Err(Errno::EAGAIN) => Ok(ControlFlow::Break(())),
            Err(errno) => Err(errno).to("read the command's output"),
        }
    }
}

fn close(pipe: &mut Option<Fd>) -> Result<()> {
    pipe.take().map_or(Ok(()), Fd::close).to("close a pipe")
}
