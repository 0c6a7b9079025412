//! The files of `/proc/PID` and of its threads, and who may read them.

use super::status::Facts;
use super::{fetch, memory};
use crate::descriptor::{Fd, OnExec, OpenFlags};
use crate::memory::AddressSpace;
use crate::paths::Anchor;
use crate::process::{Name, Process};
use crate::task::Task;
use core::fmt::Write;
use mortise_fallible::Vec;
use mortise_interfaces::files::{ProcessReport, Subject};
use mortise_interfaces::pager::Usage;
use mortise_interfaces::processes::{Limit, Pid, Resource};
use mortise_interfaces::stream::Seek;
use mortise_service::{Error, Result};

/// The name and the unit of each limit, by Linux's numbers.
const LIMITS: [(&str, &str); Resource::COUNT] = [
    ("cpu time", "seconds"),
    ("file size", "bytes"),
    ("data size", "bytes"),
    ("stack size", "bytes"),
    ("core file size", "bytes"),
    ("resident set", "bytes"),
    ("processes", "processes"),
    ("open files", "files"),
    ("locked memory", "bytes"),
    ("address space", "bytes"),
    ("file locks", "locks"),
    ("pending signals", "signals"),
    ("msgqueue size", "bytes"),
    ("nice priority", ""),
    ("realtime priority", ""),
    ("realtime timeout", "us"),
];

/// Writes a text about an address space.
type MemoryReport<'a> = &'a dyn Fn(&Task, &AddressSpace, &mut Vec<u8>) -> Result<()>;

/// Fails with `ACCES` unless the task may look into `process`.
pub fn check_insight(task: &Task, process: &Process) -> Result<()> {
    task.require_insight(process)
        .map_err(|error| if error == Error::PERM { Error::ACCES } else { error })
}

/// Fails with `ACCES` if `report` tells more than the task may know of `process`.
pub fn check_access(task: &Task, process: &Process, report: ProcessReport) -> Result<()> {
    use ProcessReport::{Auxiliary, Environment, MapDetails, MapTotals, Maps};
    match report {
        Auxiliary | Environment | Maps | MapDetails | MapTotals => check_insight(task, process),
        _ => Ok(()),
    }
}

/// The name of a thread can be written only from inside its process.
pub fn change(task: &Task, subject: Subject, report: ProcessReport, value: &[u8]) -> Result<()> {
    if report == ProcessReport::KillAdjustment {
        let number = str::from_utf8(value).ok().and_then(|text| text.trim_ascii().parse().ok());
        let process = task.shim.process(&task.cx, subject.pid)?;
        return process.standing.adjust(task, number.ok_or(Error::INVAL)?);
    } else if report != ProcessReport::Name || subject.pid != task.process.pid {
        return Err(Error::INVAL);
    }
    let (mut signals, tid) = (task.process.signals.lock(&task.cx), subject.tid());
    let thread = signals.threads.get_mut(tid).ok_or(Error::SRCH)?;
    thread.name = Name::new(value.split(|&byte| byte == 0).next().unwrap_or_default());
    Ok(())
}

pub fn describe(
    task: &Task,
    subject: Subject,
    report: ProcessReport,
    text: &mut Vec<u8>,
) -> Result<()> {
    let (cx, process) = (&task.cx, &*task.shim.process(&task.cx, subject.pid)?);
    // Under the lock that `exec` takes, so that the check is about the memory that is then read.
    let mut from_memory = |write: MemoryReport<'_>| {
        let resources = process.resources.lock(cx);
        check_access(task, process, report)?;
        resources.as_ref().map_or(Ok(()), |resources| write(task, &resources.memory, text))
    };
    match report {
        ProcessReport::Auxiliary => {
            from_memory(&|_, space, text| Ok(text.extend_from_slice(&space.startup(cx).auxiliary)?))
        }
        ProcessReport::CommandLine => from_memory(&command_line),
        ProcessReport::Environment => from_memory(&|task, space, text| {
            memory::read(task, space, space.startup(cx).environment.clone(), text)
        }),
        ProcessReport::Maps => from_memory(&memory::maps),
        ProcessReport::MapDetails => from_memory(&memory::smaps),
        ProcessReport::MapTotals => from_memory(&memory::rollup),
        ProcessReport::Group => crate::cgroup::describe_membership(task, process, text),
        ProcessReport::KillScore => Ok(writeln!(text, "{}", process.oom_score(task.shim, cx))?),
        ProcessReport::KillAdjustment => Ok(writeln!(text, "{}", process.standing.adjustment())?),
        ProcessReport::Limits => limits(task, process.pid, text),
        ProcessReport::Memory => {
            let Usage { mapped_pages, resident_pages, code_pages, data_pages, stack_pages, .. } =
                super::status::memory_of(task, process)?.unwrap_or_default().0;
            let writable = data_pages.saturating_add(stack_pages);
            Ok(writeln!(text, "{mapped_pages} {resident_pages} 0 {code_pages} 0 {writable} 0")?)
        }
        ProcessReport::Mounts => {
            let resources = process.resources.lock(cx);
            let root = resources.as_ref().ok_or(Error::INVAL)?.paths.get(cx, Anchor::Root)?;
            let root = root.node().ok_or(Error::NOENT)?;
            fetch(text, |into| task.shim.peers.fs.mount_info(cx, root, into))
        }
        ProcessReport::Name => {
            let thread = process.thread_report(task.shim, cx, subject.tid()).ok_or(Error::SRCH)?;
            text.extend_from_slice(&thread.name)?;
            Ok(text.push(b'\n')?)
        }
        ProcessReport::Statistics => Facts::gather(task, process, subject)?.write_stat(task, text),
        ProcessReport::Status => Facts::gather(task, process, subject)?.write_status(task, text),
    }
}

/// The arguments as they are now. A program that has written a title over the end of them has
/// gone on into its environment.
fn command_line(task: &Task, space: &AddressSpace, text: &mut Vec<u8>) -> Result<()> {
    let startup = space.startup(&task.cx);
    memory::read(task, space, startup.arguments.clone(), text)?;
    if text.last().is_some_and(|&last| last != 0) {
        let end = startup.environment.end.min(startup.arguments.start + crate::memory::PAGE);
        memory::read(task, space, startup.arguments.start..end, text)?;
        text.truncate(text.iter().position(|&byte| byte == 0).map_or(usize::MAX, |end| end + 1));
    }
    Ok(())
}

fn limits(task: &Task, pid: Pid, text: &mut Vec<u8>) -> Result<()> {
    writeln!(text, "{:<26}{:<21}{:<21}{:<10}", "Limit", "Soft Limit", "Hard Limit", "Units")?;
    // Anybody may read these, which `prlimit` would not allow.
    let mut cx = task.cx;
    cx.caller.identity.client = pid.0;
    for (number, (name, unit)) in (0..).zip(LIMITS) {
        let Limit { soft, hard } = task.shim.peers.proc.limit(&cx, pid, Resource(number), None)?;
        write!(text, "Max {name:<22}")?;
        for value in [soft, hard] {
            match value {
                Limit::INFINITY => write!(text, "{:<21}", "unlimited")?,
                _ => write!(text, "{value:<21}")?,
            }
        }
        writeln!(text, "{unit:<10}")?;
    }
    Ok(())
}

/// The text of `/proc/PID/fdinfo/N`.
pub fn describe_descriptor(task: &Task, pid: Pid, fd: Fd, text: &mut Vec<u8>) -> Result<()> {
    let (cx, process) = (&task.cx, task.shim.process(&task.cx, pid)?);
    check_insight(task, &process)?;
    let find = |own: &crate::process::Resources| {
        own.files.on_exec(cx, fd).ok().zip(own.files.get(cx, fd).ok())
    };
    let (on_exec, file) = process.resources.lock(cx).as_ref().and_then(find).ok_or(Error::NOENT)?;
    let (kind, mut flags) = (file.kind(), file.flags());
    flags.set(OpenFlags::CLOSE_ON_EXEC, on_exec == OnExec::Close);
    let offset = if kind.is_stream() { 0 } else { kind.seek(task, Seek::Current(0)).unwrap_or(0) };
    let inode = match file.node() {
        Some(node) => task.shim.peers.fs.describe(cx, node)?.inode,
        None => kind.label().inode(),
    };
    Ok(writeln!(text, "pos:\t{offset}\nflags:\t0{:o}\nino:\t{inode}", flags.bits())?)
}
