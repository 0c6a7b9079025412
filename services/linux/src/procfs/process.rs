//! The files of `/proc/PID`. Where a format is positional, what is not counted is zero.

use super::kib;
use crate::process::{Activity, Name, Process, Status};
use crate::signal::{Action, Signal, SignalSet};
use crate::task::Task;
use crate::time::ticks;
use core::fmt::Write;
use mortise_fallible::Vec;
use mortise_interfaces::files::{ProcessReport, Subject};
use mortise_interfaces::pager::Usage;
use mortise_interfaces::processes::{Description, Ids, Limit, MAX_GROUPS, Pid, Resource};
use mortise_service::{Error, PAGE_BYTES, Result};
use zerocopy::IntoBytes;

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

/// Fails with `ACCES` if `report` tells more than the task may know of that process.
pub fn check_access(task: &Task, subject: Subject, _report: ProcessReport) -> Result<()> {
    task.shim.process(&task.cx, subject.pid).map(drop)
}

/// Only `comm` can be written, and only from inside its process.
pub fn change(task: &Task, subject: Subject, report: ProcessReport, value: &[u8]) -> Result<()> {
    if report != ProcessReport::Name || subject.pid != task.process.pid {
        return Err(Error::INVAL);
    }
    task.process.set_name(&task.cx, value.split(|&byte| byte == 0).next().unwrap_or_default());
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

pub fn describe(
    task: &Task,
    subject: Subject,
    report: ProcessReport,
    text: &mut Vec<u8>,
) -> Result<()> {
    let (cx, pid) = (&task.cx, subject.pid);
    let process = task.shim.process(cx, pid)?;
    match report {
        ProcessReport::CommandLine => {
            if let Some(resources) = &*process.resources.lock(cx) {
                text.extend_from_slice(&resources.command_line)?;
            }
        }
        ProcessReport::Name => {
            text.extend_from_slice(&process.name(cx))?;
            text.push(b'\n')?;
        }
        ProcessReport::Limits => limits(task, pid, text)?,
        ProcessReport::Memory => {
            let Usage { mapped_pages, resident_pages, code_pages, data_pages, stack_pages, .. } =
                memory_of(task, &process)?.unwrap_or_default();
            let writable = data_pages.saturating_add(stack_pages);
            writeln!(text, "{mapped_pages} {resident_pages} 0 {code_pages} 0 {writable} 0")?;
        }
        ProcessReport::Statistics => Facts::gather(task, &process)?.write_stat(task, text)?,
        ProcessReport::Status => Facts::gather(task, &process)?.write_status(task, text)?,
    }
    Ok(())
}

/// `None` for a process that has ended.
fn memory_of(task: &Task, process: &Process) -> Result<Option<Usage>> {
    let resources = process.resources.lock(&task.cx);
    resources.as_ref().map(|resources| resources.memory.usage(task)).transpose()
}

/// What `stat` and `status` both tell.
struct Facts {
    name: Name,
    ids: Description,
    status: Status,
    nice: i32,
    started_ticks: u64,
    memory: Option<Usage>,
    umask: Option<u16>,
    /// Pending for its first thread, pending for all, blocked, ignored and caught.
    signals: [SignalSet; 5],
}

impl Facts {
    fn gather(task: &Task, process: &Process) -> Result<Self> {
        let cx = &task.cx;
        let signals = {
            let signals = process.signals.lock(cx);
            let first = signals.threads.first();
            [
                first.map_or(SignalSet::EMPTY, |thread| thread.pending.set),
                signals.pending.set,
                first.map_or(SignalSet::EMPTY, |thread| thread.blocked),
                signals.with_handler(|handler| handler == Action::IGNORE),
                signals
                    .with_handler(|handler| !matches!(handler, Action::DEFAULT | Action::IGNORE)),
            ]
        };
        let umask = process.resources.lock(cx).as_ref().map(|resources| resources.paths.umask());
        let nice = process.signals.lock(cx).threads[0].scheduling.nice;
        Ok(Self {
            name: process.name(cx),
            ids: task.shim.peers.proc.describe(cx, process.pid)?,
            status: process.status(task.shim, cx),
            nice,
            started_ticks: ticks(process.started.since_boot()),
            memory: memory_of(task, process)?,
            umask,
            signals,
        })
    }

    fn state(&self) -> (char, &'static str) {
        match self.status.activity {
            Activity::Running => ('R', "running"),
            Activity::Sleeping => ('S', "sleeping"),
            Activity::Stopped => ('T', "stopped"),
            Activity::Zombie => ('Z', "zombie"),
        }
    }

    /// The 52 fields of `proc_pid_stat(5)`.
    fn write_stat(&self, task: &Task, text: &mut Vec<u8>) -> Result<()> {
        let Description { pid, parent, group, session, children, .. } = self.ids;
        write!(text, "{pid} (")?;
        text.extend_from_slice(&self.name)?;
        write!(text, ") {} {parent} {group} {session}", self.state().0)?;
        match task.shim.controlling_terminal(&task.cx, session) {
            Some((device, foreground)) => write!(text, " {} {foreground}", device.encode())?,
            None => text.write_str(" 0 -1")?,
        }
        // Flags, and four counts of page faults.
        text.write_str(" 0 0 0 0 0")?;
        let Status { usage, threads, core, .. } = self.status;
        for time in [usage.user, usage.system, children.user, children.system] {
            write!(text, " {}", ticks(time))?;
        }
        write!(
            text,
            " {} {} {} 0 {}",
            20 + self.nice,
            self.nice,
            threads.max(1),
            self.started_ticks
        )?;
        let memory = self.memory.unwrap_or_default();
        let bytes = memory.mapped_pages.saturating_mul(PAGE_BYTES as u64);
        // Five addresses follow the limit, which Linux also hides from most readers.
        write!(text, " {bytes} {} {} 0 0 0 0 0", memory.resident_pages, Limit::INFINITY)?;
        let [pending, _, blocked, ignored, caught] = self.signals;
        for set in [pending, blocked, ignored, caught] {
            write!(text, " {}", set.0 & 0x7fff_ffff)?;
        }
        Ok(writeln!(text, " 0 0 0 {} {core} 0 0 0 0 0 0 0 0 0 0 0 0 0", Signal::CHLD.number())?)
    }

    fn write_status(&self, task: &Task, text: &mut Vec<u8>) -> Result<()> {
        let Description { pid, parent, credentials, .. } = self.ids;
        text.write_str("Name:\t")?;
        for &byte in self.name.iter() {
            match byte {
                b'\n' | b'\\' => write!(text, "{}", byte.escape_ascii())?,
                _ => text.push(byte)?,
            }
        }
        text.push(b'\n')?;
        if let Some(umask) = self.umask {
            writeln!(text, "Umask:\t{umask:04o}")?;
        }
        let (letter, word) = self.state();
        writeln!(text, "State:\t{letter} ({word})\nTgid:\t{pid}\nPid:\t{pid}\nPPid:\t{parent}")?;
        for (label, Ids { real, effective, saved }) in
            [("Uid", credentials.user), ("Gid", credentials.group)]
        {
            writeln!(text, "{label}:\t{real}\t{effective}\t{saved}\t{effective}")?;
        }
        text.write_str("Groups:\t")?;
        groups_of(task, pid)?.iter().try_for_each(|group| write!(text, "{group} "))?;
        text.push(b'\n')?;
        if let Some(memory) = self.memory {
            for (label, pages) in [
                ("VmSize", memory.mapped_pages),
                ("VmRSS", memory.resident_pages),
                ("VmData", memory.data_pages),
                ("VmStk", memory.stack_pages),
                ("VmExe", memory.code_pages),
            ] {
                writeln!(text, "{label}:\t{:>8} kB", kib(pages))?;
            }
        }
        writeln!(text, "Threads:\t{}", self.status.threads.max(1))?;
        for (label, set) in
            ["SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt"].iter().zip(self.signals)
        {
            writeln!(text, "{label}:\t{:016x}", set.0)?;
        }
        Ok(())
    }
}

fn groups_of(task: &Task, pid: Pid) -> Result<Vec<u32>> {
    let mut groups = Vec::<u32>::new();
    let fetch =
        |into: &mut [u32]| task.shim.peers.proc.groups(&task.cx, pid, into.as_mut_bytes().into());
    groups.resize_with(fetch(&mut [])?.min(MAX_GROUPS), || 0)?;
    let count = fetch(&mut groups)?;
    groups.truncate(count);
    Ok(groups)
}
