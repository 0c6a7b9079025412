//! What each core keeps for itself, and the few things that cores ask of each other.

use crate::arch;
use crate::memory::Root;
use crate::sync::{Masked, SpinLock};
use crate::thread::{Queue, Thread};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, fence};
use mortise_abi::layout::MAX_CORES;

/// A count that only its own core adds to, with interrupts masked.
pub struct Counter(AtomicU64);

impl Counter {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline]
    pub fn add(&self, events: u64) {
        self.0.store(self.0.load(Relaxed).wrapping_add(events), Relaxed);
    }
}

#[repr(C, align(128))]
pub struct Core {
    /// First, because the entry code reaches it by offset.
    pub arch: arch::Local,
    pub index: usize,
    pub current: AtomicPtr<Thread>,
    /// The [`Root`] of the address space that is loaded.
    loaded: AtomicU64,
    /// Each is also two switches of domain, or a trap, which the next two leave out.
    pub domain_calls: Counter,
    pub process_calls: Counter,
    pub traps: Counter,
    pub domain_switches: Counter,
    pub space_switches: Counter,
    pub thread_switches: Counter,
    pub stack_reuses: Counter,
    /// How often it has found a spin lock taken, and its threads a service's mutex.
    pub lock_spins: Counter,
    pub lock_waits: Counter,
    /// A ready thread should have the core at the next chance.
    pub preempt: AtomicBool,
    /// A hint: it has nothing to run, and nobody has sent it anything yet.
    pub idle: AtomicBool,
    /// A hint: how many threads wait in its queue.
    pub waiting: AtomicUsize,
    /// A hint: the fixed priority of the thread that it runs, or zero.
    pub level: AtomicU8,
    /// A hint: what its fair threads weighed at its last tick.
    pub load: AtomicU64,
    unloads_asked: AtomicU64,
    unloads_done: AtomicU64,
    pub queue: SpinLock<Queue>,
}

static CORES: [Core; MAX_CORES] = {
    let mut cores = [const { Core::new() }; MAX_CORES];
    let mut index = 0;
    while index < MAX_CORES {
        cores[index].index = index;
        index += 1;
    }
    cores
};
static ONLINE: AtomicUsize = AtomicUsize::new(0);
static STOPPING: AtomicBool = AtomicBool::new(false);

/// The core that is being brought up.
pub fn next_to_start() -> &'static Core {
    &CORES[ONLINE.load(Acquire)]
}

pub fn mark_online(core: &Core) {
    ONLINE.store(core.index + 1, Release);
}

pub fn online() -> &'static [Core] {
    &CORES[..ONLINE.load(Acquire)]
}

pub fn by_index(index: usize) -> &'static Core {
    &CORES[index]
}

/// The sum of one counter over all cores.
pub fn total(counter: impl Fn(&Core) -> &Counter) -> u64 {
    online().iter().map(|core| counter(core).0.load(Relaxed)).sum()
}

impl Core {
    const fn new() -> Self {
        Self {
            arch: arch::Local::new(),
            index: 0,
            current: AtomicPtr::new(core::ptr::null_mut()),
            loaded: AtomicU64::new(0),
            domain_calls: Counter::new(),
            process_calls: Counter::new(),
            traps: Counter::new(),
            domain_switches: Counter::new(),
            space_switches: Counter::new(),
            thread_switches: Counter::new(),
            stack_reuses: Counter::new(),
            lock_spins: Counter::new(),
            lock_waits: Counter::new(),
            preempt: AtomicBool::new(false),
            idle: AtomicBool::new(false),
            waiting: AtomicUsize::new(0),
            level: AtomicU8::new(0),
            load: AtomicU64::new(0),
            unloads_asked: AtomicU64::new(0),
            unloads_done: AtomicU64::new(0),
            queue: SpinLock::new(Queue::new()),
        }
    }

    /// The thread that this core, which must be the caller's, is running.
    #[inline]
    pub fn thread(&self) -> &'static Thread {
        // SAFETY: a thread is freed only after it has stopped running for good.
        unsafe { &*self.current.load(Relaxed) }
    }

    /// The bits of the [`Root`] that is loaded.
    #[inline]
    pub fn loaded(&self) -> u64 {
        self.loaded.load(Relaxed)
    }

    #[inline]
    pub fn has_loaded(&self, root: Root) -> bool {
        self.loaded.load(Relaxed) == root.bits()
    }

    /// Makes `root` the address space of this core, which must be the caller's.
    #[inline]
    pub fn load(&self, root: Root) {
        if !self.has_loaded(root) {
            self.reload(root);
        }
    }

    #[inline]
    fn reload(&self, root: Root) {
        // Loading orders this store before any walk of the new tables, so a core that changes an
        // entry and then looks here cannot miss a core that has cached the old one.
        self.loaded.store(root.bits(), Relaxed);
        arch::load_root(root);
        self.space_switches.add(1);
    }

    /// Does what other cores have asked of this one, which must be the caller's.
    pub fn answer(&self) {
        if STOPPING.load(Relaxed) {
            arch::halt();
        }
        let asked = self.unloads_asked.load(Acquire);
        if asked != self.unloads_done.load(Relaxed) {
            self.reload(arch::empty_root());
            self.unloads_done.store(asked, Release);
        }
    }
}

/// One turn of a wait for another core. That core may be waiting for this one too, whose
/// interrupts are masked, so its requests are answered here.
#[cold]
pub fn relax() {
    arch::core().answer();
    arch::pause();
}

/// Has each chosen core load the empty address space afresh, and waits until they all have. A
/// core that is on a path with interrupts masked and no lock first finishes that path.
pub fn unload(chosen: impl Fn(&Core) -> bool) {
    let _masked = Masked::new();
    fence(SeqCst);
    let mut tickets = [0; MAX_CORES];
    for core in online().iter().filter(|core| chosen(core)) {
        tickets[core.index] = core.unloads_asked.fetch_add(1, SeqCst) + 1;
        if core.index != arch::core().index {
            arch::kick(core);
        }
    }
    for core in online() {
        while core.unloads_done.load(Acquire) < tickets[core.index] {
            arch::core().answer();
            if core.index != arch::core().index {
                arch::pause();
            }
        }
    }
}

/// Halts every other core. If another is doing the same, this one halts instead.
pub fn stop_others() {
    static STOPPER: AtomicUsize = AtomicUsize::new(usize::MAX);
    arch::interrupts_off();
    let me = arch::core().index;
    if STOPPER.compare_exchange(usize::MAX, me, SeqCst, SeqCst).is_err_and(|stopper| stopper != me)
    {
        arch::halt();
    }
    STOPPING.store(true, SeqCst);
    online().iter().filter(|core| core.index != me).for_each(arch::kick);
}
