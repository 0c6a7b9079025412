//! The first program, on Mortise and on Linux: it mounts, sets the network up, runs one command
//! and powers off.
//!
//! It may start with no descriptors. It keeps every signal blocked, except `SIGCHLD` in a poll.

#![cfg_attr(target_os = "none", no_std, no_main)]
#![deny(unsafe_code)]

extern crate alloc;

mod command;
mod console;
mod mounts;
mod network;
mod pipes;
mod programs;
mod unpack;

use alloc::{format, string::String};
use console::Console;
use core::ffi::CStr;
use mortise_guest::{
    Errno, Fd, eprintln, fs, linux, process,
    signal::{self, Signals},
    terminal, time,
};
use mortise_init::{Description, Mode, Window};

mortise_guest::entry!(boot);

/// What init was doing, and what stopped it.
struct Failure(String, Errno);

type Result<T> = core::result::Result<T, Failure>;

trait Context<T> {
    fn to(self, purpose: &str) -> Result<T>;
}

impl<T> Context<T> for mortise_guest::Result<T> {
    fn to(self, purpose: &str) -> Result<T> {
        self.map_err(|errno| Failure(purpose.into(), errno))
    }
}

fn boot(_arguments: &[&CStr]) -> u8 {
    if process::id() != process::Pid(1) {
        eprintln!("init: only the first process may run this program");
        return 1;
    }
    if let Err(Failure(purpose, errno)) = run() {
        eprintln!("init: cannot {purpose}: {}", reason(errno));
        // Powering off drops what the line has not sent yet.
        let _ = terminal::drain(Fd::STDERR);
    }
    eprintln!("init: cannot power off: {}", reason(process::power_off()));
    1
}

fn run() -> Result<()> {
    mounts::mount(c"devtmpfs", c"/dev").to("mount /dev")?;
    let console = Console::open()?;
    signal::set_blocked(Signals::ALL).to("block signals")?;

    let file = fs::open(Description::PATH, linux::O_CLOEXEC).to("open its description")?;
    let bytes = file.read_to_end().to("read its description")?;
    let description =
        Description::decode(&bytes).map_err(|_| Errno::EINVAL).to("decode its description")?;
    if description.earliest_date != 0 {
        time::advance_date(description.earliest_date).to("set the date")?;
    }
    for module in &description.modules {
        load_module(module).to(&format!("load {module:?}"))?;
    }
    mounts::mount_all(&description.storage)?;
    network::set_up(&description)?;
    if description.storage.read_only {
        fs::make_read_only(c"/").to("make the root read-only")?;
    }

    let (status, marker) = match description.mode {
        Mode::Pipes(marker) => {
            console.make_raw()?;
            console.write(&marker.bytes())?;
            (pipes::run(&description, &console)?, marker)
        }
        Mode::Terminal(marker, window) => {
            console.write(&marker.bytes())?;
            let status = console.lend_to(&description, window)?;
            console.make_raw()?;
            console.write(&marker.bytes())?;
            (status, marker)
        }
        Mode::Standalone => {
            console.lend_to(&description, Window::CLASSIC)?;
            return mounts::unmount_disks(&description.storage);
        }
    };
    mounts::unmount_disks(&description.storage)?;
    console.report(status, marker)
}

fn load_module(path: &CStr) -> mortise_guest::Result<()> {
    let module = fs::open(path, linux::O_CLOEXEC)?;
    module.load_compressed_module()?;
    fs::remove(path)?;
    module.close()
}

fn allow(harmless: Errno, result: mortise_guest::Result<()>) -> mortise_guest::Result<()> {
    if result == Err(harmless) { Ok(()) } else { result }
}

fn reason(errno: Errno) -> &'static str {
    errno.description().unwrap_or("Unknown error")
}
