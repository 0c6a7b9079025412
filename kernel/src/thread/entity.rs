//! What the scheduler knows of a thread, and how urgent that makes it.

use super::Thread;
use super::group::Group;
use super::usage::Usage;
use super::wait::Key;
use core::cell::{Cell, RefCell};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use intrusive_collections::RBTreeLink;
use mortise_fallible::Arc;
use mortise_service::programs::Priority;

/// How many locks a thread can have been lent a priority for. One more replaces the least urgent.
const MAX_LOANS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    Ready,
    Sleeping,
    /// Between two queues, and in neither.
    Moving,
    Ended,
}

/// A thread's place in the scheduler. The lock of `core`'s queue guards every cell.
pub struct Entity {
    pub core: AtomicUsize,
    /// Makes the next or current `park` return.
    pub woken: AtomicBool,
    pub state: Cell<State>,
    priority: Cell<Priority>,
    /// The fixed priorities that waiters for its locks have lent it. Zero is none.
    loans: Cell<[(Key, u8); MAX_LOANS]>,
    level: Cell<u8>,
    /// The cores that it may run on, one bit each.
    pub allowed: Cell<u8>,
    pub group: RefCell<Option<Arc<Group>>>,
    /// What it has added to its group's load.
    counted: Cell<u32>,
    /// Absolute while the thread is ready or running, and otherwise relative to the floor.
    pub virtual_ns: Cell<i64>,
    /// Its queue's floor when it fell asleep.
    pub slept_at_ns: Cell<Option<i64>>,
    pub usage: RefCell<Usage>,
    pub key: Cell<(u8, i64)>,
    /// In its queue's `ready` or `sleepers`.
    pub link: RBTreeLink,
}

impl Entity {
    pub fn new(priority: Priority) -> Self {
        let entity = Self {
            core: AtomicUsize::new(0),
            woken: AtomicBool::new(false),
            state: Cell::new(State::Sleeping),
            priority: Cell::new(priority),
            loans: Cell::default(),
            level: Cell::new(0),
            allowed: Cell::new(u8::MAX),
            group: RefCell::new(None),
            counted: Cell::new(0),
            virtual_ns: Cell::new(0),
            slept_at_ns: Cell::new(None),
            usage: RefCell::default(),
            key: Cell::default(),
            link: RBTreeLink::new(),
        };
        entity.set_priority(priority);
        entity
    }

    /// Its fixed priority, own or borrowed; zero in the fair class.
    #[inline]
    pub fn level(&self) -> u8 {
        self.level.get()
    }

    #[inline]
    pub fn priority(&self) -> Priority {
        self.priority.get()
    }

    /// The priority that a waiter for a lock passes on to the owner.
    pub fn urgency(&self) -> Priority {
        if self.level() > 0 { Priority::Fixed(self.level()) } else { self.priority() }
    }

    pub fn set_priority(&self, priority: Priority) {
        self.priority.set(priority);
        let own = match priority {
            Priority::Fixed(level) | Priority::Fifo(level) => level,
            Priority::Fair(_) => 0,
        };
        self.level.set(self.loans.get().iter().map(|loan| loan.1).fold(own, u8::max));
    }

    /// Takes on the urgency of a waiter for `lock`. A fair thread that holds up a heavier one goes
    /// ahead of the whole fair class.
    pub fn borrow(&self, lock: Key, lender: Priority) {
        let level = match (lender, self.priority()) {
            (Priority::Fixed(level) | Priority::Fifo(level), _) => level,
            (Priority::Fair(theirs), Priority::Fair(own)) => (theirs > own).into(),
            _ => 0,
        };
        let mut loans = self.loans.get();
        if let Some(loan) = loans.iter_mut().min_by_key(|loan| (loan.0 != lock, loan.1))
            && loan.1 < level
        {
            *loan = (lock, level);
        }
        self.loans.set(loans);
        self.set_priority(self.priority());
    }

    pub fn repay(&self, lock: Key) {
        let keep = |loan: (Key, u8)| if loan.0 == lock { Default::default() } else { loan };
        self.loans.update(|loans| loans.map(keep));
        self.set_priority(self.priority());
    }

    /// Its weight among all fair threads, or zero if it is not one.
    #[inline]
    pub fn weight(&self) -> u64 {
        let Priority::Fair(own) = self.priority() else { return 0 };
        self.group.borrow().as_ref().map_or(own.into(), |group| group.scale(own.into())).max(1)
    }

    /// Tells its group whether it competes for a core.
    #[inline]
    pub fn count_in_group(&self, state: State) {
        if let Some(group) = &*self.group.borrow() {
            let weight = match (state, self.priority()) {
                (State::Running | State::Ready, Priority::Fair(weight)) => weight,
                _ => 0,
            };
            group.recount(self.counted.replace(weight).into(), weight.into());
        }
    }

    #[inline]
    pub fn may_run_on(&self, core: usize) -> bool {
        self.allowed.get() >> core & 1 != 0
    }

    #[inline]
    pub fn thread(&self) -> &'static Thread {
        // SAFETY: an entity exists only as this field of a thread.
        unsafe {
            &*core::ptr::from_ref(self).byte_sub(core::mem::offset_of!(Thread, scheduling)).cast()
        }
    }
}
