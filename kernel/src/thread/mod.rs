//! Threads. Each has one kernel stack, on which the frames of all its calls lie.

mod entity;
mod group;
mod placement;
mod queue;
pub mod scheduler;
mod usage;
pub mod wait;

pub use group::Group;
pub use queue::Queue;

use crate::call::Frame;
use crate::memory::AddressSpace;
use crate::memory::account::Payer;
use crate::memory::stacks::ThreadStack;
use crate::sync::SpinLock;
use crate::token::readiness::Watcher;
use crate::unit::watchdog;
use crate::{arch, requests};
use core::cell::{Cell, RefCell, UnsafeCell};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use mortise_fallible::{Arc, Box, Vec, try_box};
use mortise_service::programs::{PageFault, Priority, ThreadBody, ThreadId};
use mortise_service::{Identity, Result};

/// The low bits of an id are the slot of the thread's stack, and the rest a serial number.
const SLOT_BITS: u32 = 13;

/// The priority of services' own threads.
pub const SERVICE_PRIORITY: Priority = Priority::Fixed(100);

static THREADS: [SpinLock<Option<Box<Thread>>>; 1 << SLOT_BITS] =
    [const { SpinLock::new(None) }; 1 << SLOT_BITS];
static LIVING: AtomicUsize = AtomicUsize::new(0);

pub struct Thread {
    pub id: ThreadId,
    pub role: Role,
    /// The innermost call that it is serving.
    frame: Cell<*const Frame>,
    /// The root caller of its calls.
    pub identity: Cell<Identity>,
    /// Its program's address space.
    pub space: RefCell<Option<Arc<AddressSpace>>>,
    /// The bits of that space's root, for copies to compare.
    pub root: Cell<u64>,
    pub copy_fault: Cell<Option<PageFault>>,
    /// Ends `Programs::run` and `Programs::wait`.
    pub interrupted: AtomicBool,
    /// Ends `Programs::wait`.
    pub poked: AtomicBool,
    /// Set during `Programs::wait`.
    pub waiting: AtomicBool,
    pub watch: watchdog::Record,
    waiter: wait::Waiter,
    /// Its places in the queues of tokens, during `Programs::wait`.
    pub watchers: RefCell<Vec<Watcher>>,
    body: Cell<Option<ThreadBody>>,
    scheduling: entity::Entity,
    /// Its registers while it is not running.
    pub context: UnsafeCell<arch::Context>,
    stack: ThreadStack,
}

// SAFETY: other threads use only the id, the atomics, and `scheduling` under its queue's lock. The
// cells belong to the thread itself, and `context` to the core that is switching it.
unsafe impl Sync for Thread {}
// SAFETY: as above; nothing in it is tied to a core.
unsafe impl Send for Thread {}

/// Whether a thread will run a program, and so has FP state and a thread pointer.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Program,
    System,
}

impl Thread {
    /// Makes a thread that is not yet in any queue.
    fn create(body: ThreadBody, role: Role, priority: Priority) -> Result<&'static Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let payer = if role == Role::Program { Payer::current() } else { Payer::System };
        let stack = ThreadStack::new(payer)?;
        let serial = SERIAL.fetch_add(1, Relaxed) % ((1 << (31 - SLOT_BITS)) - 1) + 1;
        let thread = try_box(Self {
            id: ThreadId(serial << SLOT_BITS | stack.index() as u32),
            role,
            frame: Cell::new(Frame::outermost()),
            identity: Cell::default(),
            space: RefCell::new(None),
            root: Cell::new(crate::call::lease::NOWHERE),
            copy_fault: Cell::new(None),
            interrupted: AtomicBool::new(false),
            poked: AtomicBool::new(false),
            waiting: AtomicBool::new(false),
            watch: watchdog::Record::default(),
            waiter: wait::Waiter::default(),
            watchers: RefCell::new(Vec::collect([Watcher::default()])?),
            body: Cell::new(Some(body)),
            scheduling: entity::Entity::new(priority),
            context: UnsafeCell::new(arch::Context::new(stack.range(), begin, role)),
            stack,
        })?;
        let mut slot = THREADS[thread.stack.index()].lock();
        // SAFETY: the box stays in its slot until `destroy`, after the thread's last use.
        Ok(unsafe { &*core::ptr::from_ref(&**slot.insert(thread)) })
    }

    /// Frees a thread that has ended and left its stack.
    fn destroy(id: ThreadId) {
        let thread = THREADS[id.0 as usize % THREADS.len()].lock().take();
        drop(thread);
        LIVING.fetch_sub(1, Relaxed);
    }

    #[inline]
    pub fn frame(&self) -> &Frame {
        // SAFETY: `set_frame`'s caller keeps the frame alive while it is the innermost.
        unsafe { &*self.frame.get() }
    }

    /// Makes `frame` the innermost.
    ///
    /// # Safety
    ///
    /// The caller puts the previous one back before `frame` goes away.
    #[inline]
    pub unsafe fn set_frame(&self, frame: &Frame) {
        self.frame.set(frame);
    }
}

/// The caller's thread. The reference must not be given to another.
#[inline]
pub fn current() -> &'static Thread {
    // SAFETY: a thread is freed only after it has stopped running for good.
    unsafe { &*arch::current_thread() }
}

/// Calls `visit` with a thread that cannot be freed meanwhile, unless it is gone already.
pub fn with<R>(id: ThreadId, visit: impl FnOnce(&Thread) -> R) -> Option<R> {
    THREADS[id.0 as usize % THREADS.len()]
        .lock()
        .as_deref()
        .filter(|thread| thread.id == id)
        .map(visit)
}

pub fn spawn(body: ThreadBody, role: Role, priority: Priority) -> Result<ThreadId> {
    let thread = Thread::create(body, role, priority)?;
    let id = thread.id;
    if role == Role::Program && current().role == Role::Program {
        scheduler::bequeath(thread);
    }
    LIVING.fetch_add(1, Relaxed);
    scheduler::wake(thread);
    Ok(id)
}

/// How many threads there are, not counting the cores' idle ones.
pub fn count() -> usize {
    LIVING.load(Relaxed)
}

/// Where a new thread starts, as if it were returning from a switch.
extern "C" fn begin() -> ! {
    scheduler::finish_switch();
    arch::interrupts_on();
    let thread = current();
    if let Some(body) = thread.body.take() {
        body(requests::context(thread));
    }
    thread.space.take();
    scheduler::exit()
}
