//! A unit's stacks. Each core keeps one at hand, and the rest are in a list.
//!
//! A pool grows when it runs dry. Since every call holds a stack, the pool also knows when the
//! last thread has left a dead unit.

use super::Frame;
use crate::cpu::{self, Core};
use crate::memory::window::{self, STACK_ALIASES, StackSlot};
use crate::memory::{Owner, PAGE, READ_WRITE, frames};
use crate::sync::SpinLock;
use crate::unit::{Protection, Unit};
use core::cell::Cell;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use mortise_abi::call::Inbox;
use mortise_abi::layout::{HEAP_OFFSET, MAX_CORES, STACK_SPACING, STACKS_OFFSET};
use mortise_fallible::{Box, Vec, try_box};
use mortise_service::{Error, Result};

const MAX_STACKS: usize = ((HEAP_OFFSET - STACKS_OFFSET) / STACK_SPACING) as usize;

#[repr(C)]
pub struct Stack {
    pub frame: Frame,
    /// The inbox, as the unit sees it.
    pub inbox_address: u64,
    next: Cell<Option<&'static Stack>>,
    _alias: Option<StackSlot>,
}

// SAFETY: a stack belongs to one thread at a time, or to its pool's lock.
unsafe impl Send for Stack {}
// SAFETY: as above.
unsafe impl Sync for Stack {}

pub struct Pool {
    /// Each is touched only by its own core, with interrupts masked, while the unit lives.
    spares: [AtomicPtr<Stack>; MAX_CORES],
    shared: SpinLock<Shared>,
}

struct Shared {
    open: bool,
    all: Vec<Box<Stack>>,
    free: Option<&'static Stack>,
}

impl Shared {
    fn push(&mut self, stack: &'static Stack) {
        stack.next.set(self.free.replace(stack));
    }

    fn grow(&mut self, unit: &'static Unit) -> Result<&'static Stack> {
        if self.all.len() == MAX_STACKS {
            return Err(Error::NOMEM);
        }
        self.all.reserve(1)?;
        let range = window::stack_range(unit.base() + STACKS_OFFSET, self.all.len());
        unit.fill(range.clone())?;
        let alias = matches!(unit.protection(), Protection::Process(_))
            .then(|| STACK_ALIASES.take())
            .transpose()?;
        let stack_alias =
            alias.as_ref().map_or(0, |alias| alias.range().start.wrapping_sub(range.start));
        for page in range.clone().step_by(PAGE as usize).filter(|_| alias.is_some()) {
            let frame = unit.translate(page, READ_WRITE).expect("the stack was just mapped");
            frames::share(frame);
            window::space().map(
                page.wrapping_add(stack_alias),
                frame,
                Owner::Kernel,
                READ_WRITE,
            )?;
        }
        let inbox_address = range.end - size_of::<Inbox>() as u64;
        let inbox = inbox_address.wrapping_add(stack_alias) as *mut Inbox;
        let frame =
            Frame { unit, inbox, stack_bottom: range.start, stack_alias, leases: Cell::new(&[]) };
        self.all.push(try_box(Stack {
            frame,
            inbox_address,
            next: Cell::new(None),
            _alias: alias,
        })?)?;
        // SAFETY: the box is dropped only by `clear`, when no thread has a stack.
        Ok(unsafe { &*core::ptr::from_ref(&*self.all[self.all.len() - 1]) })
    }
}

impl Pool {
    pub const fn new() -> Self {
        Self {
            spares: [const { AtomicPtr::new(null_mut()) }; MAX_CORES],
            shared: SpinLock::new(Shared { open: false, all: Vec::new(), free: None }),
        }
    }

    /// Stocks an empty pool, so that ordinary use never has to grow it, and lets calls in.
    pub fn open(&self, unit: &'static Unit) -> Result<()> {
        // For each core a spare, a running call and a waiting one; and one for the unit's own thread.
        for _ in 0..3 * cpu::online().len() + 1 {
            let mut shared = self.shared.lock();
            let stack = shared.grow(unit)?;
            shared.push(stack);
        }
        self.shared.lock().open = true;
        Ok(())
    }

    /// Turns away calls that take the general path.
    pub fn close(&self) {
        self.shared.lock().open = false;
    }

    #[inline]
    fn spare(&self, core: &Core) -> &AtomicPtr<Stack> {
        &self.spares[core.index % MAX_CORES]
    }

    /// The core's spare. The caller has seen a live endpoint of the unit since it masked interrupts.
    #[inline]
    pub fn take_spare(&self, core: &Core) -> Option<&'static Stack> {
        // SAFETY: a spare is a stack of `all`.
        let stack = unsafe { self.spare(core).load(Relaxed).as_ref() }?;
        self.spare(core).store(null_mut(), Relaxed);
        Some(stack)
    }

    /// Any stack. Interrupts are masked.
    #[inline]
    pub fn take(&self, core: &Core, unit: &'static Unit) -> Result<&'static Stack> {
        if !unit.is_dead()
            && let Some(stack) = self.take_spare(core)
        {
            return Ok(stack);
        }
        let mut shared = self.shared.lock();
        if !shared.open {
            return Err(Error::RESTARTED_UNDELIVERED);
        }
        match shared.free {
            Some(stack) => {
                shared.free = stack.next.take();
                Ok(stack)
            }
            None => shared.grow(unit),
        }
    }

    /// Gives a stack back. Interrupts are masked.
    #[inline]
    pub fn put(&self, core: &Core, stack: &'static Stack) {
        if self.spare(core).load(Relaxed).is_null() {
            self.spare(core).store(core::ptr::from_ref(stack).cast_mut(), Release);
        } else {
            self.put_shared(stack);
        }
    }

    #[cold]
    fn put_shared(&self, stack: &'static Stack) {
        self.shared.lock().push(stack);
    }

    /// How many stacks are in calls, and how many are not.
    pub fn census(&self) -> (usize, usize) {
        let shared = self.shared.lock();
        let spare = self.spares.iter().filter(|spare| !spare.load(Acquire).is_null()).count();
        let idle = spare + core::iter::successors(shared.free, |stack| stack.next.get()).count();
        (shared.all.len().saturating_sub(idle), idle)
    }

    /// Forgets the stacks of a dead unit, or fails with `BUSY` while a thread has one.
    pub fn clear(&self) -> Result<()> {
        // A core that saw the unit alive has taken its spare by the time that it answers.
        cpu::unload(|_| true);
        if self.census().0 > 0 {
            return Err(Error::BUSY);
        }
        self.spares.iter().for_each(|spare| spare.store(null_mut(), Relaxed));
        let mut shared = self.shared.lock();
        shared.free = None;
        let stacks = core::mem::take(&mut shared.all);
        drop((shared, stacks));
        Ok(())
    }
}
