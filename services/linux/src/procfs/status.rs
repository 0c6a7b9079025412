//! `stat` and `status` of a process or a thread. In the first, what is not counted is zero; in the
//! second it is left out.

use super::kib;
use crate::memory::{PAGE, Startup};
use crate::process::{Activity, Process, Status, ThreadReport};
use crate::signal::{Action, Signal, SignalSet};
use crate::task::Task;
use crate::time::ticks;
use core::fmt::Write;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::Subject;
use mortise_interfaces::pager::Usage;
use mortise_interfaces::processes::{Description, Ids, MAX_GROUPS, Pid, Resource};
use mortise_service::{Error, Result};
use zerocopy::IntoBytes;

/// `None` for a process that has ended.
pub fn memory_of(task: &Task, process: &Process) -> Result<Option<(Usage, Option<Arc<Startup>>)>> {
    let resources = process.resources.lock(&task.cx);
    let Some(memory) = resources.as_ref().map(|resources| &resources.memory) else {
        return Ok(None);
    };
    let is_shown = task.require_insight(process).is_ok();
    Ok(Some((memory.usage(task)?, is_shown.then(|| memory.startup(&task.cx)))))
}

/// What both tell.
pub struct Facts<'a> {
    process: &'a Process,
    tid: Pid,
    ids: Description,
    /// For a whole process, its usage is that of all threads.
    thread: ThreadReport,
    threads: usize,
    /// The addresses are only for those who may look into the process.
    memory: Option<(Usage, Option<Arc<Startup>>)>,
    /// Its umask, and the size of its table of descriptors.
    files: Option<(u16, usize)>,
    /// Pending for the thread, pending for all, blocked, ignored and caught.
    signals: [SignalSet; 5],
}

impl<'a> Facts<'a> {
    pub fn gather(task: &Task, process: &'a Process, subject: Subject) -> Result<Self> {
        let (cx, tid) = (&task.cx, subject.tid());
        let mut thread = process.thread_report(task.shim, cx, tid).ok_or(Error::SRCH)?;
        if subject.thread.is_none() {
            process.note_peak(task.shim, cx);
            let Status { activity, usage, .. } = process.status(task.shim, cx);
            (thread.activity, thread.usage, thread.started) = (activity, usage, process.started);
        }
        let (threads, signals) = {
            let signals = process.signals.lock(cx);
            let own = signals.threads.get(tid).ok_or(Error::SRCH)?;
            let is_caught = |handler| !matches!(handler, Action::DEFAULT | Action::IGNORE);
            let ignored = signals.with_handler(|handler| handler == Action::IGNORE);
            let caught = signals.with_handler(is_caught);
            (
                signals.threads.len(),
                [own.pending.set, signals.pending.set, own.blocked, ignored, caught],
            )
        };
        let files = process
            .resources
            .lock(cx)
            .as_ref()
            .map(|own| (own.paths.umask(), own.files.extent(cx)));
        let (ids, memory) = (task.shim.peers.proc.describe(cx, tid)?, memory_of(task, process)?);
        Ok(Self { process, tid, ids, thread, threads, memory, files, signals })
    }

    fn state(&self) -> (char, &'static str) {
        match self.thread.activity {
            Activity::Running => ('R', "running"),
            Activity::Sleeping => ('S', "sleeping"),
            Activity::Blocked => ('D', "disk sleep"),
            Activity::Stopped => ('T', "stopped"),
            Activity::Zombie => ('Z', "zombie"),
        }
    }

    /// The 52 fields of `proc_pid_stat(5)`.
    pub fn write_stat(&self, task: &Task, text: &mut Vec<u8>) -> Result<()> {
        let Description { parent, group, session, children, .. } = self.ids;
        let ThreadReport { name, started, core, usage, scheduling, .. } = self.thread;
        write!(text, "{} (", self.tid)?;
        text.extend_from_slice(&name)?;
        write!(text, ") {} {parent} {group} {session}", self.state().0)?;
        match task.shim.controlling_terminal(&task.cx, session) {
            Some((device, foreground)) => write!(text, " {} {foreground}", device.encode())?,
            None => text.write_str(" 0 -1")?,
        }
        // Flags, and four counts of page faults.
        text.write_str(" 0 0 0 0 0")?;
        for time in [usage.user, usage.system, children.user, children.system] {
            write!(text, " {}", ticks(time))?;
        }
        let (nice, fixed) = (scheduling.nice, scheduling.priority);
        let priority = if scheduling.is_fixed() { -1 - i32::from(fixed) } else { 20 + nice };
        write!(text, " {priority} {nice} {} 0 {}", self.threads, ticks(started.since_boot()))?;

        let ((memory, startup), hidden) =
            (self.memory.clone().unwrap_or_default(), Startup::default());
        let Startup { code, data, heap, stack, arguments, environment, .. } =
            startup.as_deref().unwrap_or(&hidden);
        let resident_limit = self.process.limit(Resource(linux_raw_sys::general::RLIMIT_RSS));
        let [pending, _, blocked, ignored, caught] = self.signals.map(|set| set.0 & 0x7fff_ffff);
        let rest: [&[u64]; 6] = [
            &[memory.mapped_pages.saturating_mul(PAGE), memory.resident_pages, resident_limit],
            &[code.start, code.end, *stack, 0, 0],
            &[pending, blocked, ignored, caught, 0, 0, 0, Signal::CHLD.number().into()],
            &[core.into(), fixed.into(), scheduling.policy.into(), 0, 0, 0],
            &[data.start, data.end, *heap],
            &[arguments.start, arguments.end, environment.start, environment.end, 0],
        ];
        rest.into_iter().flatten().try_for_each(|field| write!(text, " {field}"))?;
        Ok(text.push(b'\n')?)
    }

    pub fn write_status(&self, task: &Task, text: &mut Vec<u8>) -> Result<()> {
        let (Description { parent, credentials, .. }, pid, tid) =
            (self.ids, self.process.pid, self.tid);
        text.write_str("Name:\t")?;
        for &byte in self.thread.name.iter() {
            match byte {
                b'\n' | b'\\' => write!(text, "{}", byte.escape_ascii())?,
                _ => text.push(byte)?,
            }
        }
        text.push(b'\n')?;
        if let Some((umask, _)) = self.files {
            writeln!(text, "Umask:\t{umask:04o}")?;
        }
        let (letter, word) = self.state();
        writeln!(
            text,
            "State:\t{letter} ({word})\nTgid:\t{pid}\nPid:\t{tid}\nPPid:\t{parent}\nTracerPid:\t{}",
            self.thread.tracer
        )?;
        for (label, Ids { real, effective, saved }, for_files) in [
            ("Uid", credentials.user, credentials.file_user),
            ("Gid", credentials.group, credentials.file_group),
        ] {
            writeln!(text, "{label}:\t{real}\t{effective}\t{saved}\t{for_files}")?;
        }
        write!(text, "FDSize:\t{}\nGroups:\t", self.files.unwrap_or_default().1)?;
        groups_of(task, tid)?.iter().try_for_each(|group| write!(text, "{group} "))?;
        text.push(b'\n')?;
        if let Some((memory, _)) = self.memory {
            for (label, pages) in [
                ("VmPeak", memory.peak_mapped_pages),
                ("VmSize", memory.mapped_pages),
                ("VmLck", memory.locked_pages),
                ("VmHWM", memory.peak_resident_pages),
                ("VmRSS", memory.resident_pages),
                ("VmData", memory.data_pages),
                ("VmStk", memory.stack_pages),
                ("VmExe", memory.code_pages),
                ("VmSwap", 0),
            ] {
                writeln!(text, "{label}:\t{:>8} kB", kib(pages))?;
            }
        }
        writeln!(text, "Threads:\t{}", self.threads)?;
        writeln!(text, "Energy:\t{} uJ", self.thread.usage.energy_nj / 1000)?;
        let sets = credentials.privileges;
        let privileges = [
            sets.inheritable,
            sets.permitted,
            sets.effective,
            credentials.bounding,
            credentials.ambient,
        ];
        let masks = self.signals.iter().map(|set| set.0).chain(privileges.map(|set| set.bits()));
        for (label, mask) in "SigPnd ShdPnd SigBlk SigIgn SigCgt CapInh CapPrm CapEff CapBnd CapAmb"
            .split(' ')
            .zip(masks)
        {
            writeln!(text, "{label}:\t{mask:016x}")?;
        }
        writeln!(text, "NoNewPrivs:\t{}", u8::from(credentials.gains_nothing))?;
        let cores = self.thread.scheduling.cores & task.shim.all_cores();
        write!(text, "Cpus_allowed:\t{cores:x}\nCpus_allowed_list:\t")?;
        super::system::write_cores(text, cores)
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
