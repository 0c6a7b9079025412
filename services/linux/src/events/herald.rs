//! Signal-driven I/O: `O_ASYNC`, and the owner that a file signals.
//!
//! Services cannot send signals. So while any file has the flag, one thread sleeps on the tokens of
//! all that do, and signals for them. Its lock is taken before that of the family of processes.

use crate::Server;
use crate::descriptor::{Fd, OpenFile, OpenFlags, WeakFile};
use crate::io::watch::poll_events;
use crate::process::{Family, Process};
use crate::signal::{Info, Signal};
use crate::task::Task;
use core::time::Duration;
use linux_raw_sys::general as linux;
use mortise_fallible::{Vec, try_box};
use mortise_interfaces::processes::Pid;
use mortise_service::programs::{Priority, ThreadId};
use mortise_service::{Context, Instant, Mutex, Readiness, Result, Sequence, Token};

/// How long the thread rests when it lacks the memory to sleep on the tokens.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// Whom a file signals. No process has [`Pid::NONE`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Thread(Pid),
    Process(Pid),
    Group(Pid),
}

impl Target {
    pub fn includes(self, family: &Family<'_>, process: &Process) -> bool {
        match self {
            Self::Thread(tid) => family.of_thread(tid).is_ok_and(|found| found.pid == process.pid),
            Self::Process(pid) => process.pid == pid,
            Self::Group(group) => group != Pid::NONE && process.group() == group,
        }
    }
}

/// Whom a file signals, and how.
#[derive(Clone, Copy)]
pub struct Owner {
    pub target: Target,
    /// The real and the effective user who chose the target, and whose right to signal it counts.
    pub users: [u32; 2],
    /// A signal that tells of the event, in place of a plain SIGIO.
    pub signal: Option<Signal>,
}

impl Default for Owner {
    fn default() -> Self {
        Self { target: Target::Thread(Pid::NONE), users: [0; 2], signal: None }
    }
}

/// A file that has `O_ASYNC`.
struct Charge {
    file: WeakFile,
    fd: Fd,
    token: Token,
    seen: Sequence,
}

/// Every such file.
#[derive(Default)]
pub struct Herald(Mutex<Charges>);

#[derive(Default)]
struct Charges {
    all: Vec<Charge>,
    thread: Option<ThreadId>,
}

impl Herald {
    /// Gives `file`, which the program calls `fd`, the flag. It returns whether the file can have it.
    pub fn start(&self, task: &Task, fd: Fd, file: &OpenFile) -> Result<bool> {
        let (shim, programs) = (task.shim, task.shim.peers.programs);
        let Some(token) = file.kind().token(task).filter(|_| file.holds_bytes()) else {
            return Ok(false);
        };
        let Some(seen) = programs.sequence(token) else { return Ok(false) };
        let mut charges = self.0.lock(&task.cx);
        if file.flags().contains(OpenFlags::ASYNC) {
            return Ok(true);
        }
        charges.all.reserve(1)?;
        let thread = match charges.thread {
            Some(thread) => thread,
            None => programs.spawn(try_box(move |cx| shim.herald.run(shim, &cx))?)?,
        };
        charges.thread = Some(thread);
        charges.all.push(Charge { file: file.downgrade(), fd, token, seen })?;
        file.change_flags(OpenFlags::ASYNC, OpenFlags::ASYNC);
        programs.set_priority(thread, Priority::Fixed(1));
        programs.set_affinity(thread, u8::MAX);
        programs.set_group(thread, None)?;
        programs.wake(thread);
        Ok(true)
    }

    /// Takes the flag from `file`.
    pub fn stop(&self, task: &Task, file: &OpenFile) {
        if file.flags().contains(OpenFlags::ASYNC) {
            let mut charges = self.0.lock(&task.cx);
            charges.all.retain(|charge| !charge.file.is(file));
            file.change_flags(OpenFlags::ASYNC, OpenFlags::empty());
            charges.thread.inspect(|&thread| task.shim.peers.programs.wake(thread));
        }
    }

    /// The body of the thread, which ends with the last file.
    fn run(&self, shim: &Server, cx: &Context) {
        let programs = shim.peers.programs;
        loop {
            let mut charges = self.0.lock(cx);
            let mut index = 0;
            while let Some(charge) = charges.all.get_mut(index) {
                match programs.sequence(charge.token).filter(|_| !charge.file.is_closed()) {
                    Some(now) => {
                        charge.announce(shim, cx, now);
                        index += 1;
                    }
                    None => drop(charges.all.swap_remove(index)),
                }
            }
            if charges.all.is_empty() {
                *charges = Charges::default();
                return;
            }
            let tokens = Vec::collect(charges.all.iter().map(|charge| (charge.token, charge.seen)));
            drop(charges);
            if !tokens.is_ok_and(|tokens| programs.wait(&tokens, Instant::NEVER).is_ok()) {
                let _ = programs.wait(&[], cx.now() + RETRY_PAUSE);
            }
        }
    }
}

impl Charge {
    /// Signals the owner if the file has new input, or has become writable or been hung up.
    fn announce(&mut self, shim: &Server, cx: &Context, now: Sequence) {
        let before = core::mem::replace(&mut self.seen, now);
        let gained = now.readiness().difference(before.readiness());
        let (code, band) = if gained.contains(Readiness::WRITABLE) {
            (linux::POLL_OUT, Readiness::WRITABLE)
        } else if !gained.is_empty()
            || (now != before && now.readiness().contains(Readiness::READABLE))
        {
            (linux::POLL_IN, Readiness::READABLE)
        } else {
            return;
        };
        let Owner { target, users, signal } = *self.file.owner().lock(cx);
        let details = [poll_events(band).into(), self.fd.0 as u64, 0, 0];
        let detailed =
            signal.map(|signal| Info { code: code as i32, details, ..Info::from_system(signal) });
        let tid = if let Target::Thread(tid) = target { Some(tid) } else { None };
        let family = shim.family(cx);
        for process in family.all().filter(|process| target.includes(&family, process)) {
            let Ok(found) = shim.peers.proc.describe(cx, process.pid) else { continue };
            let theirs = [found.credentials.user.real, found.credentials.user.saved];
            // As on Linux, a plain SIGIO stands in for a signal that cannot be queued.
            if (users[1] == 0 || users.iter().any(|user| theirs.contains(user)))
                && detailed.is_none_or(|info| family.signal(&process, tid, info).is_err())
            {
                let _ = Signal::new(linux::SIGIO)
                    .and_then(|plain| family.signal(&process, tid, Info::from_system(plain)));
            }
        }
    }
}
