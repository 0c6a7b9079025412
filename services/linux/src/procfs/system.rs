//! The files of `/proc` about the whole machine. A line that nothing here measures is left out.

use super::memory::write_sizes;
use super::{fetch, processor};
use crate::load::LOAD_ONE;
use crate::process::Activity;
use crate::task::Task;
use crate::time::ticks;
use crate::{ipc, uname};
use core::fmt::{Display, Write};
use core::time::Duration;
use mortise_fallible::Vec;
use mortise_interfaces::files::SystemReport;
use mortise_interfaces::ipc::Family;
use mortise_service::Result;
use mortise_service::system::FrameCounts;

pub fn describe(task: &Task, report: SystemReport, text: &mut Vec<u8>) -> Result<()> {
    match report {
        // The kernel is given no arguments.
        SystemReport::CommandLine => text.push(b'\n')?,
        SystemReport::Processors => {
            let cores = task.shim.peers.programs.cores();
            (0..cores).try_for_each(|core| processor::describe(text, core, cores))?;
        }
        SystemReport::Load => load(task, text)?,
        SystemReport::Locks => fetch(text, |into| task.shim.peers.fs.lock_table(&task.cx, into))?,
        SystemReport::Memory => Memory::count(task)?.write_meminfo(text)?,
        SystemReport::UnixSockets => crate::socket::list_unix(task, text)?,
        SystemReport::Statistics => statistics(task, text)?,
        SystemReport::Swaps => writeln!(text, "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority")?,
        SystemReport::Queues => ipc::list(task, Family::Queue, text)?,
        SystemReport::Sets => ipc::list(task, Family::Set, text)?,
        SystemReport::Segments => ipc::list(task, Family::Segment, text)?,
        SystemReport::Uptime => {
            let uptime = task.cx.now().since_boot();
            let [.., idle] = total(core_ticks(task, uptime));
            writeln!(text, "{} {}", Hundredths(ticks(uptime)), Hundredths(idle))?;
        }
        SystemReport::Version => {
            writeln!(text, "{} version {} {}", uname::SYSTEM, uname::RELEASE, uname::VERSION)?;
        }
        SystemReport::Paging => {
            Memory::count(task)?.write_vmstat(text)?;
            writeln!(text, "oom_kill {}", task.shim.killer.kills())?;
        }
    }
    Ok(())
}

pub fn cores(task: &Task, text: &mut Vec<u8>) -> Result<()> {
    write_cores(text, task.shim.all_cores())
}

/// Writes a line such as `0-2,5` for the `cores`, which have one bit each.
pub fn write_cores(text: &mut Vec<u8>, cores: u8) -> Result<()> {
    let (mut rest, mut separator) = (u32::from(cores), "");
    while rest != 0 {
        let first = rest.trailing_zeros();
        let end = first + (rest >> first).trailing_ones();
        write!(text, "{separator}{first}")?;
        if end > first + 1 {
            write!(text, "-{}", end - 1)?;
        }
        (rest, separator) = (rest >> end << end, ",");
    }
    Ok(text.push(b'\n')?)
}

/// Shown with two decimals.
struct Hundredths(u64);

impl Display for Hundredths {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{}.{:02}", self.0 / 100, self.0 % 100)
    }
}

#[derive(Default)]
struct Census {
    running: usize,
    threads: usize,
    highest_pid: u32,
}

fn census(task: &Task) -> Census {
    let mut census = Census::default();
    for process in task.shim.family(&task.cx).all() {
        let status = process.status(task.shim, &task.cx);
        census.running += usize::from(status.activity == Activity::Running);
        census.threads += status.threads;
        census.highest_pid = census.highest_pid.max(process.pid.0);
    }
    census
}

fn load(task: &Task, text: &mut Vec<u8>) -> Result<()> {
    for load in task.shim.load_averages() {
        write!(text, "{} ", Hundredths((load * 100 + LOAD_ONE / 2) / LOAD_ONE))?;
    }
    let Census { running, threads, highest_pid } = census(task);
    Ok(writeln!(text, "{running}/{threads} {highest_pid}")?)
}

/// What the machine's frames hold.
struct Memory {
    frames: FrameCounts,
    /// The contents of files.
    cached: u64,
    /// Those of them that are on no disk, and so cannot be reclaimed.
    in_memory: u64,
    dirty: u64,
}

impl Memory {
    fn count(task: &Task) -> Result<Self> {
        let (frames, fs) = (task.cx.frame_counts(), task.shim.peers.fs);
        let cached = fs.cached_pages(&task.cx)?.min(frames.programs);
        let (on_disks, dirty) = (fs.evictable_pages(&task.cx)?, fs.dirty_pages(&task.cx)?);
        Ok(Self { frames, cached, in_memory: cached.saturating_sub(on_disks), dirty })
    }

    fn write_meminfo(self, text: &mut Vec<u8>) -> Result<()> {
        let Self { frames, cached, in_memory, dirty } = self;
        write_sizes(
            text,
            &[
                ("MemTotal:", frames.total),
                ("MemFree:", frames.free),
                ("MemAvailable:", frames.free + cached - in_memory),
                ("Buffers:", 0),
                ("Cached:", cached),
                ("SwapCached:", 0),
                ("SwapTotal:", 0),
                ("SwapFree:", 0),
                ("Dirty:", dirty),
                ("AnonPages:", frames.programs - cached),
                ("Shmem:", in_memory),
                ("Slab:", frames.system),
                ("SReclaimable:", 0),
                ("SUnreclaim:", frames.system),
                ("PageTables:", frames.tables),
            ],
        )
    }

    fn write_vmstat(self, text: &mut Vec<u8>) -> Result<()> {
        let Self { frames, cached, in_memory, dirty } = self;
        let counts = [
            ("nr_free_pages", frames.free),
            ("nr_anon_pages", frames.programs - cached),
            ("nr_file_pages", cached),
            ("nr_dirty", dirty),
            ("nr_shmem", in_memory),
            ("nr_page_table_pages", frames.tables),
            ("pswpin", 0),
            ("pswpout", 0),
        ];
        Ok(counts.iter().try_for_each(|(name, count)| writeln!(text, "{name} {count}"))?)
    }
}

/// The ticks that each core has spent in programs, in the system, and idle.
fn core_ticks(task: &Task, uptime: Duration) -> impl Iterator<Item = [u64; 3]> {
    let programs = task.shim.peers.programs;
    (0..programs.cores()).map(move |core| {
        let busy = programs.core_time(core);
        [busy.user, busy.system, uptime.saturating_sub(busy.user + busy.system)].map(ticks)
    })
}

fn total(cores: impl Iterator<Item = [u64; 3]>) -> [u64; 3] {
    cores.fold([0; 3], |sum, core| core::array::from_fn(|column| sum[column] + core[column]))
}

fn statistics(task: &Task, text: &mut Vec<u8>) -> Result<()> {
    let uptime = task.cx.now().since_boot();
    let cores = Vec::collect(core_ticks(task, uptime))?;
    let mut line = |suffix: &dyn Display, [user, system, idle]: [u64; 3]| {
        writeln!(text, "cpu{suffix} {user} 0 {system} {idle} 0 0 0 0 0 0")
    };
    line(&' ', total(cores.iter().copied()))?;
    cores.iter().enumerate().try_for_each(|(core, &spent)| line(&core, spent))?;
    writeln!(text, "btime {}", task.cx.date().saturating_sub(uptime).as_secs())?;
    Ok(writeln!(text, "procs_running {}", census(task).running)?)
}
