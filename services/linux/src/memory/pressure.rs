//! What happens when memory runs out: the largest program is killed, and never a service.
//!
//! A thread that lacks a frame may hold any lock of the shim, so it chooses no victim. It names
//! itself to the killer's thread, and tries again until there is room or it is the victim.

use crate::process::Process;
use crate::signal::{Info, Signal};
use crate::task::Task;
use crate::{NAME, Server};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI16, AtomicU32, AtomicU64};
use core::time::Duration;
use mortise_fallible::Arc;
use mortise_interfaces::pager::{Layout, Relief};
use mortise_interfaces::processes::{Change, Pid, Privileges};
use mortise_service::programs::{Priority, ThreadId, Wake};
use mortise_service::system::{Account, Notification};
use mortise_service::{Context, Error, Instant, Result};

/// How long a thread sleeps between two looks.
const PAUSE: Duration = Duration::from_millis(2);
/// How long a victim has to end before there is another. It may be waiting for a disk.
const GRACE: Duration = Duration::from_secs(2);
/// How long a thread goes on trying while nobody is killed.
const PATIENCE: Duration = Duration::from_secs(10);

/// Others can take the room that a thread has just seen. But if it fails this often in a row with
/// room to spare, what it lacks is not frames.
const MOST_RIDDLES: u32 = 8;

/// An adjustment is in thousandths of the memory. The lowest protects a process altogether.
const MOST_ADJUSTMENT: i16 = 1000;

/// How a process stands with the killer.
#[derive(Default)]
pub struct Standing {
    adjustment: AtomicI16,
    /// The lowest adjustment that takes no privilege.
    floor: AtomicI16,
    is_victim: AtomicBool,
}

impl Standing {
    pub fn inherited(&self) -> Self {
        let [adjustment, floor] = [&self.adjustment, &self.floor].map(|it| it.load(Relaxed).into());
        Self { adjustment, floor, is_victim: AtomicBool::new(false) }
    }

    /// Linux's `oom_score_adj`.
    pub fn adjustment(&self) -> i16 {
        self.adjustment.load(Relaxed)
    }

    pub fn adjust(&self, by: &Task, adjustment: i16) -> Result<()> {
        if !(-MOST_ADJUSTMENT..=MOST_ADJUSTMENT).contains(&adjustment) {
            return Err(Error::INVAL);
        } else if by.require(Privileges::SYS_RESOURCE).is_ok() {
            self.floor.store(adjustment, Relaxed);
        } else if adjustment < self.floor.load(Relaxed) {
            return Err(Error::ACCES);
        }
        self.adjustment.store(adjustment, Relaxed);
        Ok(())
    }
}

/// What the killer's thread shares with the others.
pub struct Killer {
    asked: Notification,
    /// The process that asked last. Any other will ask again.
    asker: AtomicU32,
    kills: AtomicU64,
}

impl Killer {
    pub fn new(cx: &Context) -> Result<Self> {
        Ok(Self { asked: cx.notification_new()?, asker: 0.into(), kills: 0.into() })
    }

    pub fn kills(&self) -> u64 {
        self.kills.load(Relaxed)
    }
}

impl Process {
    fn layout(&self, cx: &Context) -> Option<Layout> {
        self.resources.lock(cx).as_ref().map(|resources| resources.memory.layout())
    }

    /// Its resident pages, adjusted by its share of `total_pages`; unless it is not to be killed.
    fn badness(&self, shim: &Server, cx: &Context, total_pages: u64) -> Option<i64> {
        let (adjustment, is_victim) =
            (self.standing.adjustment(), self.standing.is_victim.load(Relaxed));
        if self.pid == Pid::INIT || adjustment == -MOST_ADJUSTMENT || is_victim {
            return None;
        }
        let pages = shim.peers.mem.usage(cx, self.layout(cx)?).ok()?.resident_pages;
        let share = i64::from(adjustment) * total_pages.cast_signed() / i64::from(MOST_ADJUSTMENT);
        Some(pages.cast_signed().saturating_add(share))
    }

    /// Linux's `oom_score`.
    pub fn oom_score(&self, shim: &Server, cx: &Context) -> i64 {
        let total = cx.frame_counts().total;
        let scaled =
            |badness: i64| (1000 + badness.saturating_mul(1000) / total.cast_signed()) * 2 / 3;
        self.badness(shim, cx, total).map_or(0, scaled)
    }
}

impl Server {
    fn pause(&self, cx: &Context) {
        // A signal that is pending cuts every wait short.
        if self.peers.programs.wait(&[], cx.now() + PAUSE) == Ok(Wake::Interrupted) {
            self.peers.programs.yield_now();
        }
    }

    /// The worst of the processes on `account`, and of equals the last. It allocates nothing.
    fn choose_victim(&self, cx: &Context, account: Account) -> Result<Option<Arc<Process>>> {
        let mut total_pages = cx.frame_counts().total;
        if account != Account::ROOT {
            total_pages = total_pages.min(self.peers.mem.balance(cx, account)?.limit);
        }
        let (mut pid, mut worst) = (Pid::NONE, None);
        while let Some(next) = self.peers.proc.next(cx, pid)?.filter(|&next| next > pid) {
            pid = next;
            let family = self.family(cx);
            let found = family.get(pid).ok().filter(|it| family.is_within(it, account));
            drop(family);
            if let Some(process) = found
                && let Some(badness) = process.badness(self, cx, total_pages)
                && worst.as_ref().is_none_or(|&(most, _)| badness >= most)
            {
                worst = Some((badness, process));
            }
        }
        Ok(worst.map(|(_, process)| process))
    }

    /// Kills a process to make room on `account`, and waits for its end unless it is the caller.
    /// It says whether killing another could be of use.
    pub(crate) fn kill_largest(&self, cx: &Context, account: Account) -> Result<bool> {
        let Some(victim) = self.choose_victim(cx, account)? else { return Ok(false) };
        self.condemn(cx, &victim);
        let mut family = self.family(cx);
        family.count_kill(account, &victim);
        family.signal(&victim, None, Info::from_system(Signal::KILL))?;
        drop(family);
        let (is_other, deadline) = (victim.pid != Pid::of_caller(cx), cx.now() + GRACE);
        while is_other && !victim.signals.lock(cx).zombie && cx.now() < deadline {
            self.pause(cx);
        }
        Ok(is_other)
    }

    fn condemn(&self, cx: &Context, victim: &Process) {
        if !victim.standing.is_victim.swap(true, Relaxed) {
            self.killer.kills.fetch_add(1, Relaxed);
            let (pid, name) = (victim.pid, victim.name(cx));
            cx.log(NAME, format_args!("out of memory: killed process {pid} ({name})"));
        }
    }

    /// The body of the killer's thread.
    pub(crate) fn keep_memory(&self, cx: &Context) {
        self.peers.programs.set_priority(ThreadId(cx.caller.thread), Priority::Fixed(99));
        while cx.notification_wait(self.killer.asked, Instant::NEVER).is_ok() {
            let asker = self.process(cx, Pid(self.killer.asker.load(Relaxed)));
            // The last victim's end may have been enough.
            if let Some(layout) = asker.ok().and_then(|asker| asker.layout(cx))
                && let Ok(Relief::Exhausted(account)) = self.peers.mem.relieve(cx, layout)
                && let Err(error) = self.kill_largest(cx, account)
            {
                cx.log(NAME, format_args!("out of memory, and cannot kill: {error}"));
            }
        }
    }
}

/// How a thread's search for room is going.
struct Search {
    /// How many kills it has seen, and when it first saw as many.
    kills: u64,
    since: Instant,
    /// How often in a row there seemed to be room, and yet the attempt failed.
    riddles: u32,
}

impl Task {
    /// Runs `attempt`, and again whenever it fails with `NOMEM` and room can be made.
    #[inline]
    pub fn with_room<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let mut search = Search { kills: u64::MAX, since: Instant::NEVER, riddles: 0 };
        loop {
            match attempt() {
                Err(Error::NOMEM) if self.await_room(&mut search) => {}
                outcome => return outcome,
            }
        }
    }

    /// Says whether another try is worth while.
    #[cold]
    fn await_room(&self, search: &mut Search) -> bool {
        let (cx, killer) = (&self.cx, &self.shim.killer);
        if search.kills != killer.kills() {
            *search = Search { kills: killer.kills(), since: cx.now(), riddles: 0 };
        }
        if self.process.standing.is_victim.load(Relaxed) || cx.now() >= search.since + PATIENCE {
            return false;
        }
        match self.shim.peers.mem.relieve(cx, self.memory.layout()) {
            Ok(Relief::Needless) => search.riddles += 1,
            Ok(Relief::Reclaimed) => search.riddles = 0,
            Ok(Relief::Exhausted(_)) => {
                search.riddles = 0;
                killer.asker.store(self.process.pid.0, Relaxed);
                // It is never revoked.
                let _ = cx.notification_signal(killer.asked);
                self.shim.pause(cx);
            }
            Err(_) => return false,
        }
        search.riddles < MOST_RIDDLES
    }

    /// Ends a process whose fault has found no frame.
    pub fn starve(&self) {
        self.shim.condemn(&self.cx, &self.process);
        self.end_process(Change::Killed(Signal::KILL.number()));
    }
}
