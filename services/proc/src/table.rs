//! Where the records are kept, and how a request locks those that it needs.
//!
//! They are spread by id over stripes, so programs that are no kin seldom meet at a lock. A request
//! first *reaches* for stripes, changing nothing, and then acts on the [`Tree`] that they make up.
//! To look beyond its reach is a bug, and panics.

use crate::threads::Thread;
use crate::tree::Record;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};
use mortise_fallible::{Box, HashMap, Vec, try_box};
use mortise_interfaces::processes::Pid;
use mortise_service::{Context, Error, Relocked, Result, StripedGuard, StripedMutex, Stripes};

/// Where pids start again once they have run out, sparing those given to daemons at boot.
const FIRST_REUSED_PID: u32 = 300;
const PIDS_PER_STRIPE: usize = Pid::END.0 as usize / Stripes::COUNT;

/// What has been found out while reaching, unless the reach has to be made again.
pub type Reached<T = ()> = Result<T, Relocked>;

/// An empty list keeps no memory: what a crowd has made of them all would keep much of the heap in use.
#[derive(Default)]
struct Stripe {
    /// In order of pid.
    records: Vec<Box<Record>>,
    threads: HashMap<Pid, Thread>,
    /// A bit for each pid that may name a group or a session.
    names: [u64; PIDS_PER_STRIPE / 64],
}

impl Stripe {
    fn search(&self, pid: Pid) -> Result<usize, usize> {
        self.records.binary_search_by_key(&pid, |record| record.description.pid)
    }
}

/// The word of a stripe's `names` for `pid`, and its bit there.
fn name_bit(pid: Pid) -> (usize, u64) {
    let place = pid.0 as usize / Stripes::COUNT % PIDS_PER_STRIPE;
    (place / 64, 1 << (place % 64))
}

/// Every process and thread.
pub struct Table {
    stripes: StripedMutex<Stripe>,
    last_pid: AtomicU32,
    /// How many processes and later threads there are.
    population: AtomicU64,
}

impl Table {
    pub fn new() -> Result<Self> {
        Ok(Self { stripes: StripedMutex::new()?, last_pid: 0.into(), population: 0.into() })
    }

    /// Locks what `reach` asks for. It is repeated until it gets through without a wait.
    #[inline]
    pub fn lock<'a, T>(
        &'a self,
        cx: &'a Context,
        reach: impl Fn(&mut Tree<'a>) -> Reached<T>,
    ) -> (Tree<'a>, T) {
        let mut tree = Tree { table: self, stripes: self.stripes.guard(cx) };
        loop {
            if let Ok(found) = reach(&mut tree) {
                return (tree, found);
            }
        }
    }

    pub fn lock_all<'a>(&'a self, cx: &'a Context) -> Tree<'a> {
        self.lock(cx, Tree::reach_all).0
    }

    /// The pid whose turn it is. It may be in use.
    pub fn next_pid(&self) -> Pid {
        let following = |pid| if pid + 1 == Pid::END.0 { FIRST_REUSED_PID } else { pid + 1 };
        Pid(following(self.last_pid.update(Relaxed, Relaxed, following)))
    }
}

/// The locked part of the [`Table`].
pub struct Tree<'a> {
    table: &'a Table,
    stripes: StripedGuard<'a, Stripe>,
}

impl Tree<'_> {
    pub fn reach(&mut self, pid: Pid) -> Reached {
        self.reach_stripes(Stripes::of(pid.0))
    }

    pub fn reach_stripes(&mut self, stripes: Stripes) -> Reached {
        self.stripes.widen(stripes)
    }

    pub fn reach_all(&mut self) -> Reached {
        self.reach_stripes(Stripes::ALL)
    }

    pub fn is_whole(&self) -> bool {
        self.stripes.held() == Stripes::ALL
    }

    pub fn population(&self) -> u64 {
        self.table.population.load(Relaxed)
    }

    pub fn get(&self, pid: Pid) -> Result<&Record> {
        let stripe = self.stripes.get(pid.0);
        Ok(&stripe.records[stripe.search(pid).map_err(|_| Error::SRCH)?])
    }

    pub fn get_mut(&mut self, pid: Pid) -> Result<&mut Record> {
        let stripe = self.stripes.get_mut(pid.0);
        let index = stripe.search(pid).map_err(|_| Error::SRCH)?;
        Ok(&mut stripe.records[index])
    }

    /// The processes of `stripes`, in no particular order.
    pub fn records(&self, stripes: Stripes) -> impl Iterator<Item = &Record> {
        stripes.keys().flat_map(|key| &self.stripes.get(key).records).map(|record| &**record)
    }

    /// The `wanted` process of `stripes` that has the lowest pid above `after`.
    pub fn first(
        &self,
        stripes: Stripes,
        after: Pid,
        wanted: impl Fn(&Record) -> bool,
    ) -> Option<&Record> {
        let first_of = |key| {
            let records = &self.stripes.get(key).records;
            let later = &records[records.partition_point(|it| it.description.pid <= after)..];
            later.iter().map(|record| &**record).find(|record| wanted(record))
        };
        stripes.keys().filter_map(first_of).min_by_key(|record| record.description.pid)
    }

    pub fn insert(&mut self, record: Record) -> Result<Pid> {
        let pid = record.description.pid;
        let stripe = self.stripes.get_mut(pid.0);
        stripe.records.insert(stripe.search(pid).err().ok_or(Error::EXIST)?, try_box(record)?)?;
        self.table.population.fetch_add(1, Relaxed);
        Ok(pid)
    }

    pub fn take(&mut self, pid: Pid) -> Result<Box<Record>> {
        let stripe = self.stripes.get_mut(pid.0);
        let record = stripe.records.remove(stripe.search(pid).map_err(|_| Error::SRCH)?);
        if stripe.records.is_empty() {
            stripe.records = Vec::new();
        }
        self.table.population.fetch_sub(1, Relaxed);
        Ok(record)
    }

    pub fn thread(&self, tid: Pid) -> Option<&Thread> {
        self.stripes.get(tid.0).threads.get(&tid)
    }

    pub fn thread_mut(&mut self, tid: Pid) -> Option<&mut Thread> {
        self.stripes.get_mut(tid.0).threads.get_mut(&tid)
    }

    pub fn insert_thread(&mut self, tid: Pid, thread: Thread) -> Result<()> {
        self.stripes.get_mut(tid.0).threads.insert(tid, thread)?;
        self.table.population.fetch_add(1, Relaxed);
        Ok(())
    }

    pub fn take_thread(&mut self, tid: Pid) -> Result<Thread> {
        let threads = &mut self.stripes.get_mut(tid.0).threads;
        let thread = threads.remove(&tid).ok_or(Error::SRCH)?;
        if threads.is_empty() {
            *threads = HashMap::default();
        }
        self.table.population.fetch_sub(1, Relaxed);
        Ok(thread)
    }

    /// Notes that `pid` names a group or a session, which may outlive the process.
    pub fn note_name(&mut self, pid: Pid) {
        let (word, bit) = name_bit(pid);
        self.stripes.get_mut(pid.0).names[word] |= bit;
    }

    /// Whether the stripe of `pid` is enough to tell that it names nothing.
    pub fn is_plainly_unused(&self, pid: Pid) -> bool {
        let (word, bit) = name_bit(pid);
        self.stripes.get(pid.0).names[word] & bit == 0 && !self.is_task(pid)
    }

    fn is_task(&self, pid: Pid) -> bool {
        self.get(pid).is_ok() || self.thread(pid).is_some()
    }

    /// The first pid from `start` on that names no thread, process, group or session.
    pub fn unused_pid(&mut self, start: Pid) -> Option<Pid> {
        if self.is_plainly_unused(start) {
            return Some(start);
        }
        let pid = (start.0..Pid::END.0).chain(FIRST_REUSED_PID..start.0).map(Pid).find(|&pid| {
            let names = |it: &Record| [it.description.group, it.description.session].contains(&pid);
            !self.is_task(pid) && !self.records(Stripes::ALL).any(names)
        })?;
        let (word, bit) = name_bit(pid);
        self.stripes.get_mut(pid.0).names[word] &= !bit;
        self.table.last_pid.store(pid.0, Relaxed);
        Some(pid)
    }
}
