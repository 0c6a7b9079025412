//! A unit's stacks. One is bound to each core in advance, and the rest are in a list.
//!
//! A pool grows when it runs dry, and the supervisor has it shed what then lies unused. If it
//! cannot grow, a call waits for a stack: calls only go down, so those that have one will end.
//! The last is kept for services' own threads, which are the ones that clean and reclaim memory.
//!
//! Since every call holds a stack, the pool also knows when the last thread has left a dead unit.

use super::Frame;
use crate::cpu::{self, Core};
use crate::memory::stacks::{self, Alias};
use crate::memory::{Owner, PAGE, READ_WRITE, frames, window};
use crate::sync::SpinLock;
use crate::thread::wait::{self, Enlisted, Key};
use crate::thread::{Role, Thread, scheduler};
use crate::unit::{Protection, Unit, life};
use core::cell::Cell;
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use mortise_abi::layout::{MAX_CORES, MAX_STACKS, STACKS_OFFSET};
use mortise_fallible::{Box, Vec, try_box};
use mortise_service::{Error, Instant, Result};

/// How many stacks programs' threads leave in the list.
const RESERVE: usize = 1;

#[repr(C)]
pub struct Stack {
    pub frame: Frame,
    index: usize,
    next: Cell<Option<&'static Stack>>,
    _alias: Option<Alias>,
}

// SAFETY: a stack belongs to one thread at a time, or to its pool's lock.
unsafe impl Send for Stack {}
// SAFETY: as above.
unsafe impl Sync for Stack {}

fn stack_range(unit: &Unit, index: usize) -> Range<u64> {
    stacks::range(unit.base() + STACKS_OFFSET, index)
}

impl Stack {
    fn new(unit: &'static Unit, index: usize) -> Result<Box<Self>> {
        let range = stack_range(unit, index);
        unit.fill(range.clone())?;
        let alias =
            matches!(unit.protection(), Protection::Process(_)).then(Alias::new).transpose()?;
        let offset = alias.as_ref().map_or(0, |it| it.range().start.wrapping_sub(range.start));
        for page in range.clone().step_by(PAGE as usize).filter(|_| alias.is_some()) {
            let frame = unit.translate(page, READ_WRITE).expect("the stack was just mapped");
            frames::share(frame);
            window::space().map(page.wrapping_add(offset), frame, Owner::Kernel, READ_WRITE)?;
        }
        let frame = Frame::on(unit, range, offset);
        Ok(try_box(Self { frame, index, next: Cell::new(None), _alias: alias })?)
    }
}

/// How many of a pool's stacks are in calls, and how many are not; and how often a call has waited.
#[derive(Clone, Copy)]
pub struct Census {
    pub busy: usize,
    pub idle: usize,
    pub waits: usize,
}

pub struct Pool {
    /// Each is touched only by its own core, with interrupts masked, while the unit lives.
    spares: [AtomicPtr<Stack>; MAX_CORES],
    shared: SpinLock<Shared>,
}

struct Shared {
    open: bool,
    /// By index.
    all: Vec<Option<Box<Stack>>>,
    count: usize,
    /// What `count` stays within.
    bounds: Range<usize>,
    free: Option<&'static Stack>,
    free_count: usize,
    /// The least that `free_count` has been since the pool was last trimmed.
    unused: usize,
    is_awaited: bool,
    waits: usize,
}

impl Shared {
    fn push(&mut self, stack: &'static Stack) {
        stack.next.set(self.free.replace(stack));
        self.free_count += 1;
    }

    fn pop(&mut self) -> Option<&'static Stack> {
        let stack = self.free?;
        (self.free, self.free_count) = (stack.next.take(), self.free_count - 1);
        self.unused = self.unused.min(self.free_count);
        Some(stack)
    }

    fn grow(&mut self, unit: &'static Unit) -> Result<&'static Stack> {
        let index = self.all.iter().position(Option::is_none).unwrap_or(self.all.len());
        if self.count >= self.bounds.end {
            return Err(Error::NOMEM);
        } else if index == self.all.len() {
            self.all.push(None)?;
        }
        let stack = self.all[index].insert(Stack::new(unit, index)?);
        self.count += 1;
        // SAFETY: a box is dropped only by `trim` and `clear`, when no thread has its stack.
        Ok(unsafe { &*core::ptr::from_ref(&**stack) })
    }
}

impl Pool {
    pub const fn new() -> Self {
        let shared = Shared {
            open: false,
            all: Vec::new(),
            count: 0,
            bounds: 0..0,
            free: None,
            free_count: 0,
            unused: 0,
            is_awaited: false,
            waits: 0,
        };
        Self {
            spares: [const { AtomicPtr::new(null_mut()) }; MAX_CORES],
            shared: SpinLock::new(shared),
        }
    }

    /// Stocks an empty pool, and lets calls in.
    pub fn open(&self, unit: &'static Unit) -> Result<()> {
        let (cores, asked) = (cpu::online().len(), unit.image().ok_or(Error::NOENT)?.stacks);
        // With these set aside, at least one stack is always in the list or on its way back.
        let aside = cores + unit.members().count() + RESERVE;
        let total = |stacks: usize| (aside + stacks).min(MAX_STACKS.into());
        let most = usize::from(asked.most);
        let bounds = total(cores.max(asked.ready.into()).min(most))..total(most);
        self.shared.lock().bounds = bounds.clone();
        for _ in 0..bounds.start {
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
        // SAFETY: no core has a higher index.
        unsafe { self.spares.get_unchecked(core.index) }
    }

    /// The core's spare. The caller has seen the unit alive since it masked interrupts.
    #[inline]
    pub fn take_spare(&self, core: &Core) -> Option<&'static Stack> {
        // SAFETY: a spare is a stack of `all`.
        let stack = unsafe { self.spare(core).load(Relaxed).as_ref() }?;
        self.spare(core).store(null_mut(), Relaxed);
        Some(stack)
    }

    /// A stack from the list, or a new one, or `None` if the caller must wait.
    fn try_take(&self, thread: &Thread, unit: &'static Unit) -> Result<Option<&'static Stack>> {
        let mut shared = self.shared.lock();
        if !shared.open {
            return Err(Error::RESTARTED_UNDELIVERED);
        } else if shared.free_count > RESERVE {
            return Ok(shared.pop());
        }
        let new = shared.grow(unit).ok();
        let stack = new.or_else(|| (thread.role == Role::System).then(|| shared.pop())?);
        shared.is_awaited |= stack.is_none();
        shared.waits += usize::from(stack.is_none());
        let has_outgrown = new.is_some() && shared.count == shared.bounds.start + 1;
        drop(shared);
        if has_outgrown {
            life::alert_supervisor();
        }
        Ok(stack)
    }

    /// Any stack. It fails only if the unit is dead. The thread may sleep, and wake on another core.
    #[cold]
    pub fn take(&self, thread: &Thread, unit: &'static Unit) -> Result<&'static Stack> {
        if let Some(stack) = self.try_take(thread, unit)? {
            return Ok(stack);
        }
        let _enlisted = Enlisted::new(Key::of(self), || ());
        loop {
            match self.try_take(thread, unit)? {
                Some(stack) => return Ok(stack),
                None => scheduler::park(Instant::NEVER),
            }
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
        let mut shared = self.shared.lock();
        shared.push(stack);
        if core::mem::take(&mut shared.is_awaited) {
            drop(shared);
            wait::wake_all(Key::of(self));
        }
    }

    /// Frees the stacks that no call has needed since the last time, and says whether the pool is
    /// still larger than it began.
    pub fn trim(&self, unit: &Unit) -> bool {
        loop {
            let mut shared = self.shared.lock();
            let has_surplus = shared.open && shared.count > shared.bounds.start;
            let unused = shared.unused;
            let Some(stack) = (has_surplus && unused > RESERVE).then(|| shared.pop()).flatten()
            else {
                shared.unused = shared.free_count;
                return has_surplus;
            };
            let index = stack.index;
            (shared.unused, shared.count) = (unused - 1, shared.count - 1);
            shared.all[index] = None;
            unit.space().unmap(stack_range(unit, index)).expect("a unit's space is never emptied");
        }
    }

    pub fn census(&self) -> Census {
        let shared = self.shared.lock();
        let spare = self.spares.iter().filter(|spare| !spare.load(Acquire).is_null()).count();
        let idle = spare + shared.free_count;
        Census { busy: shared.count.saturating_sub(idle), idle, waits: shared.waits }
    }

    /// Forgets the stacks of a dead unit, or fails with `BUSY` while a thread has one.
    pub fn clear(&self) -> Result<()> {
        // A core that saw the unit alive has taken its spare by the time that it answers.
        cpu::unload(|_| true);
        if self.census().busy > 0 {
            return Err(Error::BUSY);
        }
        self.spares.iter().for_each(|spare| spare.store(null_mut(), Relaxed));
        let mut shared = self.shared.lock();
        (shared.free, shared.free_count, shared.unused, shared.count) = (None, 0, 0, 0);
        let stacks = core::mem::take(&mut shared.all);
        drop((shared, stacks));
        Ok(())
    }
}
