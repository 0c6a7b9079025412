//! `cargo xtask run`: boots a system, and stands between its command and this process's streams.
//!
//! Threads do all the blocking I/O and report [`Event`]s. The main thread only waits for those, so
//! a stuck guest or a stuck reader cannot delay a time-out.

mod console;
mod input;
mod log;
mod machine;
mod terminal;

use crate::{
    boot::{Boot, Job},
    cli::Options,
    manifest::{self, Board},
};
use anyhow::{Context, Result, bail};
use machine::Machine;
use mortise_init::{Marker, Mode};
use signal_hook::consts::{SIGINT, SIGPIPE};
use std::{
    env,
    ffi::OsString,
    hash::{BuildHasher, RandomState},
    io::{self, ErrorKind, IsTerminal},
    path::Path,
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::{Duration, Instant},
};
use terminal::RawTerminal;

const TIMEOUT_STATUS: u8 = 124;

/// How long a guest may take to power off, after its command has ended.
const POWER_OFF_LIMIT: Duration = Duration::from_secs(10);
/// How long to wait for the last output of a machine that has stopped.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// Something that a thread has seen.
#[derive(Debug)]
enum Event {
    /// The guest's console can take input.
    Ready,
    /// The command has ended, and all its output has been passed on.
    Exited(u8),
    /// QEMU has closed the console.
    Closed,
    /// The command's output has nowhere to go.
    OutputFailed(io::Error),
    /// This process got a fatal signal.
    Signal(i32),
    /// The user typed the keys that abandon the run.
    Escape,
}

/// Returns the status for this process to exit with.
pub fn run(options: &Options, card: Option<&Path>, command: &[OsString]) -> Result<u8> {
    let board = Board::load(&options.board, &options.places)?;
    let marker = Marker(RandomState::new().hash_one(()));
    let term = env::var_os("TERM").unwrap_or_else(|| "vt100".into());
    let job = if terminal::is_ours() && (command.is_empty() || io::stdout().is_terminal()) {
        Job { command, mode: Mode::Terminal(marker, terminal::window()), term: Some(&term) }
    } else {
        Job { command, mode: Mode::Pipes(marker), term: None }
    };
    let (machine, boot) = match card {
        None => (board.machine.clone(), Boot::build(&board, options, &job)?),
        Some(card) => {
            let boot = Boot::from_card(card, options, &job);
            (
                manifest::Machine::rpi4(),
                boot.with_context(|| format!("--image {}", card.display()))?,
            )
        }
    };
    let (mut machine, ports) = Machine::start(&machine, options, boot)?;

    let (events, inbox) = mpsc::channel();
    let (grant, credits) = mpsc::channel();
    let input = input::Input::new(ports.console.to_guest.try_clone()?, credits)?;
    let console = console::Console::new(marker, job.mode, events.clone(), grant)?;
    // Nothing is ever sent on this channel: it closes when both ports have been read to the end.
    let (reading_log, drained) = mpsc::channel::<()>();
    let reading_console = reading_log.clone();
    thread::spawn(move || (log::relay(ports.log.from_guest), reading_log));
    thread::spawn(move || (console.relay(ports.console), reading_console));

    let limit = options.timeout.unwrap_or(Duration::MAX);
    let ending = attend(job.mode, limit, input, events, &inbox)?;
    let qemu_status = machine.stop(match ending {
        Some(Event::Exited(_) | Event::Closed) => POWER_OFF_LIMIT,
        _ => Duration::ZERO,
    })?;
    let _ = drained.recv_timeout(DRAIN_LIMIT);

    let killed_by = |signal| 128 + signal as u8;
    Ok(match ending {
        Some(Event::Exited(status)) => status,
        Some(Event::Signal(signal)) => killed_by(signal),
        Some(Event::Escape) => killed_by(SIGINT),
        Some(Event::OutputFailed(error)) if error.kind() == ErrorKind::BrokenPipe => {
            killed_by(SIGPIPE)
        }
        Some(Event::OutputFailed(error)) => return Err(error).context("cannot write the output"),
        Some(Event::Ready | Event::Closed) if qemu_status.success() => {
            bail!("the system stopped before its command had finished")
        }
        Some(Event::Ready | Event::Closed) => bail!("QEMU failed ({qemu_status})"),
        None => {
            eprintln!("error: timed out after {limit:?}");
            TIMEOUT_STATUS
        }
    })
}

/// Feeds the guest from when it is ready, and returns the event that ends the run, if one comes
/// within `limit`. Until then the terminal stays as it is, so Ctrl-C can stop a boot that hangs.
fn attend(
    mode: Mode,
    limit: Duration,
    input: input::Input,
    events: Sender<Event>,
    inbox: &Receiver<Event>,
) -> Result<Option<Event>> {
    let start = Instant::now();
    let next = || inbox.recv_timeout(limit.saturating_sub(start.elapsed())).ok();
    match next() {
        Some(Event::Ready) => {}
        ending => return Ok(ending),
    }
    if let Mode::Pipes(_) = mode {
        thread::spawn(move || input.send_frames());
        return Ok(next());
    }
    let _raw = RawTerminal::enter(events.clone())?;
    thread::spawn(move || input.send_keys(&events));
    Ok(next())
}
