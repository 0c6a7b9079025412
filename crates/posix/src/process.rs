//! Making, replacing, waiting for and describing processes.

use crate::legacy::Legacy;
use crate::link::{CX, PROC, RUNNER};
use crate::paths::{PLACES, Path};
use crate::{arch, descriptors, signals, terminal, time, wait};
use alloc::vec::Vec;
use core::ffi::CStr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;
use linux_raw_sys::general::{self as linux, rlimit64, rusage};
use mortise_interfaces::files::{Lookup, OpenFlags};
use mortise_interfaces::processes::{
    Awaited, Change, Description, IdChange, IdKind, Pid, Selector,
};
use mortise_native::{IN_CHILD, Runner};
use mortise_service::{Error, Result};
use zerocopy::IntoBytes;

/// How many forks lie between the start of the program and this process.
pub static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process's id, or zero until it is first asked for.
static ID: AtomicU32 = AtomicU32::new(0);

pub fn id() -> Result<Pid> {
    if ID.load(Relaxed) == 0 {
        ID.store(RUNNER.ids(CX)?.0.0, Relaxed);
    }
    Ok(Pid(ID.load(Relaxed)))
}

/// Zero is the caller.
pub fn named(pid: u32) -> Result<Pid> {
    if pid == 0 { id() } else { Ok(Pid(pid)) }
}

pub fn describe(pid: u32) -> Result<Description> {
    PROC.describe(CX, named(pid)?)
}

/// The processes that the first argument of `kill` or of `waitpid` stands for.
pub fn selector(pid: i32) -> Result<Selector> {
    Ok(match pid {
        1.. => Selector::Process(Pid(pid as u32)),
        0 => Selector::Group(describe(0)?.group),
        -1 => Selector::Any,
        _ => Selector::Group(Pid(pid.unsigned_abs())),
    })
}

pub fn end(change: Change) -> ! {
    loop {
        let _ = RUNNER.exit(CX, change);
    }
}

/// Returns the child's id, and in the child zero.
pub fn fork() -> Result<u32> {
    // The child has no other thread to finish with these.
    let _held = (descriptors::TABLE.lock(), PLACES.lock(), signals::ACTIONS.lock());
    let mut console = terminal::CONSOLE.lock();
    #[cfg(target_os = "none")]
    let _heap = crate::heap::HEAP.0.lock();
    match RUNNER.fork(CX) {
        Err(IN_CHILD) => {
            FORKS.fetch_add(1, Relaxed);
            ID.store(0, Relaxed);
            console.line = None;
            Ok(0)
        }
        result => result.map(|child| child.0),
    }
}

pub fn exec(path: Path, arguments: Vec<&CStr>, environment: Vec<&CStr>) -> Result<()> {
    let file = path.place(Lookup::FOLLOW, OpenFlags::empty())?;
    let legacy = Legacy::gather(arguments, environment)?;
    let (kept, bytes) = (legacy.handles(), legacy.encode());
    RUNNER.exec(CX, file.node()?, kept.as_bytes().into(), bytes[..].into())
}

/// `into` is all zeros.
fn note_times(into: &mut rusage, user: Duration, system: Duration) {
    for (to, time) in [(&mut into.ru_utime, user), (&mut into.ru_stime, system)] {
        (to.tv_sec, to.tv_usec) = (time.as_secs() as _, time.subsec_micros().into());
    }
}

pub fn wait(
    pid: i32,
    status: Option<&mut i32>,
    options: u32,
    usage: Option<&mut rusage>,
) -> Result<u32> {
    if options & !(linux::WNOHANG | linux::WUNTRACED | linux::WCONTINUED) != 0 {
        return Err(Error::INVAL);
    }
    let children = selector(pid)?;
    let attempt = || PROC.wait(CX, children, Awaited::EXITED);
    let event = match attempt()? {
        Some(event) => event,
        None if options & linux::WNOHANG != 0 => return Ok(0),
        None => wait::until(RUNNER.kin(CX)?, attempt)?,
    };
    let code = match event.change {
        Change::Exited(code) => i32::from(code) << 8,
        Change::Killed(signal) => signal.into(),
        Change::Stopped(_) | Change::Continued => return Err(Error::IO),
    };
    status.into_iter().for_each(|status| *status = code);
    usage.into_iter().for_each(|into| note_times(into, event.usage.user, event.usage.system));
    Ok(event.child.0)
}

pub fn usage(who: i32, into: &mut rusage) -> Result<()> {
    let (user, system) = match who {
        0 => RUNNER.time_used(CX)?,
        linux::RUSAGE_CHILDREN => describe(0).map(|it| (it.children.user, it.children.system))?,
        _ => return Err(Error::INVAL),
    };
    note_times(into, user, system);
    Ok(())
}

pub fn change_ids(kind: IdKind, change: IdChange) -> Result<()> {
    PROC.change_ids(CX, kind, change).map(drop)
}

pub fn groups(into: &mut [u8]) -> Result<usize> {
    let (room, count) = (into.len() / size_of::<u32>(), PROC.groups(CX, id()?, into.into())?);
    if room == 0 || count <= room { Ok(count) } else { Err(Error::INVAL) }
}

/// Limits are fixed. Setting one succeeds only where that promises nothing new: the program is
/// given at least the descriptors that it asks for, and never leaves a core file.
pub fn limit(resource: u32, new: Option<rlimit64>, old: Option<&mut rlimit64>) -> Result<()> {
    let fixed = match resource {
        linux::RLIMIT_NOFILE => descriptors::LIMIT as u64,
        linux::RLIMIT_STACK => 8 << 20,
        linux::RLIMIT_CORE | linux::RLIMIT_MEMLOCK => 0,
        ..linux::RLIM_NLIMITS => u64::MAX,
        _ => return Err(Error::INVAL),
    };
    old.into_iter().for_each(|old| *old = rlimit64 { rlim_cur: fixed, rlim_max: fixed });
    match new.map(|new| new.rlim_cur) {
        Some(wanted) if resource == linux::RLIMIT_NOFILE && wanted <= fixed => Ok(()),
        Some(wanted) if wanted != fixed => Err(Error::PERM),
        _ => Ok(()),
    }
}

/// `into` is all zeros.
pub fn system_names(into: &mut [[u8; 65]; 6]) {
    let names = ["Mortise", "mortise", env!("CARGO_PKG_VERSION"), "native", arch::MACHINE];
    into.iter_mut()
        .zip(names)
        .for_each(|(to, name)| to[..name.len()].copy_from_slice(name.as_bytes()));
}

/// Every thread may run on every core.
pub fn affinity(into: &mut [u8]) -> Result<usize> {
    let word: &mut [u8; 8] = into.first_chunk_mut().ok_or(Error::INVAL)?;
    *word = ((1u64 << time::machine().cores) - 1).to_le_bytes();
    Ok(word.len())
}
