//! The first program, on Mortise and on Linux: it mounts, runs one command and powers off.
//!
//! It may start with no descriptors. It keeps every signal blocked, except `SIGCHLD` in a poll.

#![cfg_attr(target_os = "none", no_std, no_main)]
#![deny(unsafe_code)]

extern crate alloc;

mod command;
mod console;
mod mounts;
mod pipes;

use command::Command;
use console::Console;
use core::ffi::CStr;
use mortise_guest::{
    Errno, eprintln, fs, linux, process,
    signal::{self, Signals},
};
use mortise_init::{Description, Mode, Window};

mortise_guest::entry!(boot);

/// What init was doing, and what stopped it.
struct Failure(&'static str, Errno);

type Result<T> = core::result::Result<T, Failure>;

trait Context<T> {
    fn to(self, purpose: &'static str) -> Result<T>;
}

impl<T> Context<T> for mortise_guest::Result<T> {
    fn to(self, purpose: &'static str) -> Result<T> {
        self.map_err(|errno| Failure(purpose, errno))
    }
}

fn boot(_arguments: &[&CStr]) -> u8 {
    if process::id() != process::Pid(1) {
        eprintln!("init: only the first process may run this program");
        return 1;
    }
    if let Err(Failure(purpose, errno)) = run() {
        eprintln!("init: cannot {purpose}: {}", reason(errno));
    }
    eprintln!("init: cannot power off: {}", reason(process::power_off()));
    1
}

fn run() -> Result<()> {
    fs::mount(c"devtmpfs", c"/dev").to("mount /dev")?;
    let console = Console::open()?;
    signal::set_blocked(Signals::ALL).to("block signals")?;

    let file = fs::open(Description::PATH, linux::O_CLOEXEC).to("open its description")?;
    let bytes = file.read_to_end().to("read its description")?;
    let description =
        Description::decode(&bytes).map_err(|_| Errno::EINVAL).to("decode its description")?;
    mounts::mount_all(&description)?;

    let command = Command::new(&description);
    match description.mode {
        Mode::Pipes(marker) => {
            console.make_raw()?;
            console.write(&marker.bytes())?;
            console.report(pipes::run(&command, &console)?, marker)
        }
        Mode::Terminal(marker, window) => {
            console.write(&marker.bytes())?;
            let status = console.lend_to(&command, window)?;
            console.make_raw()?;
            console.write(&marker.bytes())?;
            console.report(status, marker)
        }
        Mode::Standalone => console.lend_to(&command, Window::CLASSIC).map(drop),
    }
}

fn reason(errno: Errno) -> &'static str {
    errno.description().unwrap_or("Unknown error")
}
