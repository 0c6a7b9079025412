//! Waiting for children, and the time that they and the caller have used.

use crate::descriptor::{Fd, OpenFlags};
use crate::signal::Siginfo;
use crate::task::Task;
use crate::time::{Timeval, ticks};
use crate::trace::Found;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_interfaces::processes::{Awaited, Change, Pid, Selector, Usage};
use mortise_service::{Error, Instant, PAGE_BYTES, Result};
use zerocopy::{Immutable, IntoBytes};

/// The options that both syscalls have.
const COMMON_OPTIONS: u32 = linux::WNOHANG | linux::__WNOTHREAD | linux::__WCLONE | linux::__WALL;

/// How much of a `siginfo_t` `waitid` fills in: up to the child's status.
const WAITID_INFO_BYTES: usize = 28;

/// `struct rusage`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Rusage {
    user: Timeval,
    system: Timeval,
    peak_resident_kib: u64,
    /// Sizes that Linux does not keep either.
    sizes: [u64; 3],
    faults: u64,
    /// Counts that are not kept.
    others: [u64; 9],
}

impl From<Usage> for Rusage {
    fn from(usage: Usage) -> Self {
        Self {
            user: usage.user.into(),
            system: usage.system.into(),
            peak_resident_kib: usage.peak_resident_pages.saturating_mul(PAGE_BYTES as u64 / 1024),
            sizes: [0; 3],
            faults: usage.faults,
            others: [0; 9],
        }
    }
}

fn wait(task: &Task, children: Selector, options: u32, usage: UserAddr) -> Result<Option<Found>> {
    task.with_thread(|thread| thread.awaits_child = true);
    let event = await_change(task, children, options, usage);
    task.with_thread(|thread| thread.awaits_child = false);
    event
}

fn await_change(
    task: &Task,
    children: Selector,
    options: u32,
    usage: UserAddr,
) -> Result<Option<Found>> {
    let awaited = Awaited::from_bits_truncate(options);
    let mut slept = Ok(());
    loop {
        // A change comes before the signal that announces it.
        let event = task.household().reap_any(&task.process, children, awaited)?;
        match event {
            Some(Found { event, .. }) => task.write_optional(usage, &Rusage::from(event.usage))?,
            None if options & linux::WNOHANG != 0 => {}
            None => {
                slept?;
                slept = task.wait(&[], Instant::NEVER);
                continue;
            }
        }
        return Ok(event);
    }
}

pub fn wait4(
    task: &mut Task,
    pid: i32,
    status: UserAddr,
    options: u32,
    usage: UserAddr,
) -> Result<Pid> {
    if options & !(COMMON_OPTIONS | linux::WUNTRACED | linux::WCONTINUED) != 0 {
        return Err(Error::INVAL);
    }
    if pid == i32::MIN {
        return Err(Error::SRCH);
    }
    let Some(Found { event, trap }) =
        wait(task, task.selector(pid), options | linux::WEXITED, usage)?
    else {
        return Ok(Pid::NONE);
    };
    let word = match event.change {
        Change::Exited(status) => u32::from(status) << 8,
        Change::Killed(signal) => signal.into(),
        Change::Stopped(signal) => u32::from_le_bytes([0x7f, signal, trap.unwrap_or(0), 0]),
        Change::Continued => 0xffff,
    };
    task.write_optional(status, &word).map(|()| event.child)
}

pub fn waitid(
    task: &mut Task,
    kind: u32,
    id: i32,
    into: UserAddr,
    options: u32,
    usage: UserAddr,
) -> Result<()> {
    let has_subject = options & (linux::WEXITED | linux::WSTOPPED | linux::WCONTINUED) != 0;
    if options & !(COMMON_OPTIONS | Awaited::all().bits()) != 0 || !has_subject {
        return Err(Error::INVAL);
    }
    let mut is_impatient = false;
    let children = match (kind, id) {
        (linux::P_ALL, _) => Selector::Any,
        (linux::P_PID, 1..) | (linux::P_PGID, 0) => task.selector(id),
        (linux::P_PIDFD, 0..) => {
            is_impatient = task.file(Fd(id))?.flags().contains(OpenFlags::NONBLOCK);
            let process = task.process_behind(Fd(id));
            Selector::Process(
                process
                    .map_err(|error| if error == Error::SRCH { Error::CHILD } else { error })?
                    .pid,
            )
        }
        (linux::P_PGID, 1..) => Selector::Group(Pid(id.cast_unsigned())),
        _ => return Err(Error::INVAL),
    };
    let event =
        wait(task, children, options | if is_impatient { linux::WNOHANG } else { 0 }, usage)?;
    if event.is_none() && options & linux::WNOHANG == 0 {
        return Err(Error::AGAIN);
    }
    if into.is_null() {
        return Ok(());
    }
    let info = event.map(|found| Siginfo::from(found.info()));
    task.write_bytes(into, &info.unwrap_or_default().as_bytes()[..WAITID_INFO_BYTES])
}

fn own_usage(task: &Task) -> Usage {
    task.process.status(task.shim, &task.cx).usage
}

fn children_usage(task: &Task) -> Result<Usage> {
    Ok(task.shim.peers.proc.describe(&task.cx, task.process.pid)?.children)
}

pub fn getrusage(task: &mut Task, who: i32, into: UserAddr) -> Result<()> {
    let usage = match who.cast_unsigned() {
        linux::RUSAGE_SELF => {
            task.process.note_peak(task.shim, &task.cx);
            own_usage(task)
        }
        linux::RUSAGE_THREAD => task.with_thread(|thread| thread.report(task.shim).usage),
        _ if who == linux::RUSAGE_CHILDREN => children_usage(task)?,
        _ => return Err(Error::INVAL),
    };
    task.write(into, &Rusage::from(usage))
}

pub fn times(task: &mut Task, into: UserAddr) -> Result<u64> {
    let (own, children) = (own_usage(task), children_usage(task)?);
    task.write_optional(into, &[own.user, own.system, children.user, children.system].map(ticks))?;
    Ok(ticks(task.cx.now().since_boot()))
}
