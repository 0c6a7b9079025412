//! Starting the command, and clearing up after it.

use crate::{Context, Failure, Result, reason};
use alloc::{ffi::CString, vec::Vec};
use core::ffi::CStr;
use mortise_guest::{
    Errno, eprintln, linux,
    process::{self, Pid},
    signal::{self, Signals},
};
use mortise_init::Description;

const CANNOT_RUN_STATUS: u8 = 126;
const NOT_FOUND_STATUS: u8 = 127;

pub struct Command<'a> {
    arguments: Vec<&'a CStr>,
    environment: Vec<&'a CStr>,
}

impl<'a> Command<'a> {
    pub fn new(description: &Description<'a>) -> Self {
        Self {
            arguments: description.arguments.split(),
            environment: description.environment.split(),
        }
    }

    /// Starts the command in a child, which first does `prepare`.
    pub fn spawn(&self, prepare: impl FnOnce() -> mortise_guest::Result<()>) -> Result<Pid> {
        if let Some(child) = process::fork().to("fork")? {
            return Ok(child);
        }
        let name = self.arguments.first().copied().unwrap_or_default();
        let errno = match prepare().and_then(|()| signal::set_blocked(Signals::NONE)) {
            Ok(()) => self.exec(name),
            Err(errno) => errno,
        };
        eprintln!("init: cannot run {name:?}: {}", reason(errno));
        process::exit(if errno == Errno::ENOENT { NOT_FOUND_STATUS } else { CANNOT_RUN_STATUS })
    }

    fn exec(&self, name: &CStr) -> Errno {
        let exec = |path: &CStr| process::exec(path, &self.arguments, &self.environment);
        if name.is_empty() || name.to_bytes().contains(&b'/') {
            return exec(name);
        }
        let search = self.environment.iter().find_map(|v| v.to_bytes().strip_prefix(b"PATH="));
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
}

/// Ends whatever the command left running, so that nothing else reads or writes its streams.
pub fn kill_survivors() -> Result<()> {
    match signal::send_to_all(linux::SIGKILL) {
        Ok(()) | Err(Errno::ESRCH) => Ok(()),
        Err(errno) => Err(Failure("kill what is left", errno)),
    }
}
