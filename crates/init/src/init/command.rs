//! Starting a command, and clearing up after all of them.

use crate::{Context, Result, allow, reason};
use alloc::ffi::CString;
use core::ffi::CStr;
use mortise_guest::{
    Errno, eprintln, linux,
    process::{self, Pid},
    signal::{self, Signals},
};
use mortise_init::Command;

const CANNOT_RUN_STATUS: u8 = 126;
const NOT_FOUND_STATUS: u8 = 127;

/// Starts `command` in a child, which first does `prepare`.
pub fn spawn(
    command: &Command,
    prepare: impl FnOnce() -> mortise_guest::Result<()>,
) -> Result<Pid> {
    if let Some(child) = process::fork().to("fork")? {
        return Ok(child);
    }
    let arguments = command.arguments.split();
    let name = arguments.first().copied().unwrap_or_default();
    let errno = match prepare().and_then(|()| signal::set_blocked(Signals::NONE)) {
        Ok(()) => exec(name, &arguments, &command.environment.split()),
        Err(errno) => errno,
    };
    eprintln!("init: cannot run {name:?}: {}", reason(errno));
    process::exit(if errno == Errno::ENOENT { NOT_FOUND_STATUS } else { CANNOT_RUN_STATUS })
}

fn exec(name: &CStr, arguments: &[&CStr], environment: &[&CStr]) -> Errno {
    let exec = |path: &CStr| process::exec(path, arguments, environment);
    if name.is_empty() || name.to_bytes().contains(&b'/') {
        return exec(name);
    }
    let search = environment.iter().find_map(|v| v.to_bytes().strip_prefix(b"PATH="));
    let folders = search.unwrap_or_default().split(|&byte| byte == b':');
    let paths = folders.flat_map(|folder| CString::new([folder, name.to_bytes()].join(&b'/')));
    let mut verdict = Errno::ENOENT;
    for path in paths {
        match exec(&path) {
            Errno::ENOENT | Errno::ENOTDIR => {}
            Errno::EACCES => verdict = Errno::EACCES,
            errno => return errno,
        }
    }
    verdict
}

/// Ends every other process, so that none uses the command's streams or keeps a disk busy.
pub fn kill_survivors() -> Result<()> {
    let round = || {
        allow(Errno::ESRCH, signal::send_to_all(linux::SIGKILL))?;
        process::wait()?;
        while process::try_wait()?.is_some() {}
        Ok(())
    };
    loop {
        match round() {
            Err(Errno::ECHILD) => return Ok(()),
            result => result.to("kill what is left")?,
        }
    }
}
