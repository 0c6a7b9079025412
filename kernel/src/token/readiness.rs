//! Readiness tokens: read-write objects of one word, through which a unit says what a file is ready
//! for. Nothing that the kernel does depends on their being sensible.
//!
//! Each token has a queue of its own, of [`Watcher`]s. A watcher is told of one change and leaves
//! the queue, so a unit enters the kernel only while somebody has yet to hear from it.

use super::poll::Entry;
use crate::memory::frames::{self, Kind};
use crate::memory::{PAGE, READ_WRITE};
use crate::sync::SpinLock;
use crate::thread::{Thread, scheduler};
use crate::unit::{self, Unit};
use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr};
use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};
use mortise_abi::call::TokenCell;
use mortise_abi::layout::{MAX_TOKENS, PAGE_BYTES, TOKENS_OFFSET};
use mortise_fallible::{Box, IdSet, Vec, try_box};
use mortise_service::{Readiness, Result, Sequence, Token};

const PER_PAGE: usize = PAGE_BYTES / size_of::<TokenCell>();

/// Whom a change is for.
#[derive(Clone, Copy)]
pub enum Listener {
    Thread(&'static Thread),
    /// The watcher is this entry's, of a poll list.
    Entry(*const Entry),
}

/// A place in a token's queue. It is on the heap, and stays put from `arm` to `disarm`.
#[derive(Default)]
pub struct Watcher {
    link: LinkedListLink,
    listener: Cell<Option<Listener>>,
    fired: AtomicBool,
    /// Used by its owner alone.
    watched: Cell<Option<Watched>>,
}

intrusive_adapter!(InQueue = UnsafeRef<Watcher>: Watcher { link => LinkedListLink });

struct Queue(LinkedList<InQueue>);

// SAFETY: a linked watcher's link and listener are reached only under its queue's lock.
unsafe impl Send for Queue {}

/// A page of cells, and their queues. It is never freed.
struct Page {
    cells: &'static [TokenCell; PER_PAGE],
    queues: Vec<SpinLock<Queue>>,
}

#[derive(Clone, Copy)]
struct Watched {
    cell: &'static TokenCell,
    queue: &'static SpinLock<Queue>,
}

impl Watched {
    #[inline]
    fn find(token: Token) -> Option<Self> {
        unit::by_index(token.unit())?.tokens.get(token.index())
    }

    fn notify(self) {
        let mut queue = self.queue.lock();
        self.cell.watched.store(0, SeqCst);
        while let Some(watcher) = queue.0.pop_front() {
            watcher.fired.store(true, SeqCst);
            match watcher.listener.get() {
                Some(Listener::Thread(thread)) => scheduler::wake_soon(thread),
                // SAFETY: an entry disarms its watcher, under this lock, before it goes.
                Some(Listener::Entry(entry)) => unsafe { &*entry }.fire(),
                None => {}
            }
        }
    }

    fn publish(self, readiness: Readiness) {
        if self.cell.publish(readiness.bits()) {
            self.notify();
        }
    }
}

impl Watcher {
    /// Has `listener` told of the next change of `token`. The caller must look at the token after
    /// this, for a change that came first. The watcher is not armed.
    #[inline]
    pub fn arm(&self, token: Token, listener: Listener) {
        self.fired.store(false, Relaxed);
        let Some(watched) = Watched::find(token) else { return };
        self.watched.set(Some(watched));
        let mut queue = watched.queue.lock();
        self.listener.set(Some(listener));
        // SAFETY: the owner calls `disarm` before the watcher moves or goes.
        queue.0.push_back(unsafe { UnsafeRef::from_raw(self) });
        // A publisher stores the state and then reads this, and the caller is the mirror image.
        watched.cell.watched.store(1, SeqCst);
    }

    /// Whether it was armed, and has been told since.
    #[inline]
    pub fn has_fired(&self) -> bool {
        self.fired.load(SeqCst)
    }

    /// When this returns, the listener is not being told of anything, and will not be.
    #[inline]
    pub fn disarm(&self) {
        let Some(watched) = self.watched.take() else { return };
        let mut queue = watched.queue.lock();
        if self.link.is_linked() {
            // SAFETY: it can be linked only in this queue.
            unsafe { queue.0.cursor_mut_from_ptr(self) }.remove();
            watched.cell.watched.store((!queue.0.is_empty()).into(), SeqCst);
        }
    }
}

/// The readiness tokens of one unit.
pub struct Tokens {
    pages: [AtomicPtr<Page>; MAX_TOKENS / PER_PAGE],
    used: SpinLock<IdSet>,
}

impl Tokens {
    pub const fn new() -> Self {
        Self {
            pages: [const { AtomicPtr::new(core::ptr::null_mut()) }; MAX_TOKENS / PER_PAGE],
            used: SpinLock::new(IdSet::new(MAX_TOKENS)),
        }
    }

    #[inline]
    fn get(&self, index: usize) -> Option<Watched> {
        // SAFETY: a page is null, or kept for good.
        let page = unsafe { self.pages.get(index / PER_PAGE)?.load(Acquire).as_ref() }?;
        // SAFETY: a page has a queue for each cell.
        let queue = unsafe { page.queues.get_unchecked(index % PER_PAGE) };
        Some(Watched { cell: &page.cells[index % PER_PAGE], queue })
    }

    pub fn count(&self) -> usize {
        self.used.lock().count()
    }

    pub fn reset(&self) {
        *self.used.lock() = IdSet::new(MAX_TOKENS);
    }

    /// Tells every watcher, because the unit has died.
    pub fn notify_all(&self) {
        (0..).map_while(|index| self.get(index)).for_each(Watched::notify);
    }
}

impl Unit {
    fn add_token_page(&self, index: usize) -> Result<()> {
        let mut queues = Vec::new();
        queues.resize_with(PER_PAGE, || SpinLock::new(Queue(LinkedList::new(InQueue::NEW))))?;
        let frame = frames::allocate(Kind::System)?;
        // SAFETY: the frame is zeroed, and is freed only if the page is not kept.
        let page = try_box(Page { cells: unsafe { &*frame.direct() }, queues });
        let page = page.inspect_err(|_| frames::release(frame))?;
        if !self.is_kernel() && unit::mechanisms().address_tokens {
            let address = self.base() + TOKENS_OFFSET + index as u64 * PAGE;
            self.space().map(address, frame, self.owner(), READ_WRITE)?;
        }
        self.tokens.pages[index].store(Box::into_raw(page), Release);
        Ok(())
    }

    pub fn new_token(&self) -> Result<Token> {
        let mut used = self.tokens.used.lock();
        let index = used.take()?;
        if self.tokens.get(index).is_none() {
            self.add_token_page(index / PER_PAGE).inspect_err(|_| _ = used.give_back(index))?;
        }
        drop(used);
        let token = Token::new(self.index(), self.generation(), index as u32);
        self.publish(token, Readiness::empty());
        Ok(token)
    }

    pub fn free_token(&self, token: Token) {
        if let Some(watched) = self.own(token) {
            watched.publish(Readiness::empty());
            self.tokens.used.lock().give_back(token.index());
        }
    }

    #[inline]
    fn own(&self, token: Token) -> Option<Watched> {
        (token.unit() == self.index()).then(|| self.tokens.get(token.index()))?
    }

    /// Tells the watchers of one of its tokens, which has changed.
    #[inline]
    pub fn notify(&self, token: Token) {
        self.own(token).into_iter().for_each(Watched::notify);
    }

    /// Changes one of its tokens for it.
    pub fn publish(&self, token: Token, readiness: Readiness) {
        self.own(token).into_iter().for_each(|watched| watched.publish(readiness));
    }
}

/// The cell of `token`, in whichever life of its unit.
#[inline]
pub fn cell(token: Token) -> Option<&'static TokenCell> {
    Watched::find(token).map(|watched| watched.cell)
}

/// Changes `token` but not its readiness. Unlike publishing, any number of threads may do so at once.
pub(super) fn advance(token: Token) {
    if let Some(watched) = Watched::find(token) {
        watched.cell.state.fetch_add(1 << u8::BITS, SeqCst);
        if watched.cell.watched.load(SeqCst) != 0 {
            watched.notify();
        }
    }
}

/// What was last published through `token`, while the instance that made it lives.
#[inline]
pub fn sequence(token: Token) -> Option<Sequence> {
    let (unit, state) = (unit::by_index(token.unit())?, cell(token)?.state.load(SeqCst));
    (!unit.is_dead() && unit.generation() == token.generation()).then_some(Sequence(state))
}
