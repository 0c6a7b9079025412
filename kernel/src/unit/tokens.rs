//! Readiness tokens: words that a unit writes and the kernel reads, so that asking whether an
//! object is ready takes no call. Nothing that the kernel does depends on their being sensible.

use super::Unit;
use crate::memory::frames::{self, Kind};
use crate::memory::{PAGE, READ_WRITE};
use crate::sync::SpinLock;
use crate::thread::wait::{self, Key};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use mortise_abi::call::TokenCell;
use mortise_abi::layout::{MAX_TOKENS, PAGE_BYTES, TOKENS_OFFSET};
use mortise_fallible::IdSet;
use mortise_service::{Result, Sequence, Token};

const PER_PAGE: usize = PAGE_BYTES / size_of::<TokenCell>();

pub struct Tokens {
    /// Pages of cells, in the direct map. They are never freed.
    pages: [AtomicPtr<[TokenCell; PER_PAGE]>; MAX_TOKENS / PER_PAGE],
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
    fn cell(&self, index: usize) -> Option<&'static TokenCell> {
        // SAFETY: a page is null, or a frame of cells that is kept for good.
        Some(
            &unsafe { self.pages.get(index / PER_PAGE)?.load(Acquire).as_ref() }?[index % PER_PAGE],
        )
    }

    pub fn count(&self) -> usize {
        self.used.lock().count()
    }

    pub fn reset(&self) {
        *self.used.lock() = IdSet::new(MAX_TOKENS);
    }
}

/// Moves the sequence on, to a state that is ready for nothing.
fn clear(cell: &TokenCell) {
    cell.state.store((cell.state.load(SeqCst) | 0xff).wrapping_add(1), SeqCst);
}

impl Unit {
    fn add_token_page(&self, page: usize) -> Result<&'static TokenCell> {
        let frame = frames::allocate(Kind::System)?;
        if !self.is_kernel() {
            self.space().map(
                self.base() + TOKENS_OFFSET + page as u64 * PAGE,
                frame,
                self.owner(),
                READ_WRITE,
            )?;
        }
        self.tokens.pages[page].store(frame.direct(), Release);
        // SAFETY: the frame is zeroed and never freed.
        Ok(unsafe { &*frame.direct() })
    }

    pub fn new_token(&self) -> Result<Token> {
        let mut used = self.tokens.used.lock();
        let index = used.take()?;
        // Tokens are taken lowest first, so one without a page is the first of its page.
        let cell =
            self.tokens.cell(index).map_or_else(|| self.add_token_page(index / PER_PAGE), Ok);
        clear(cell.inspect_err(|_| _ = used.give_back(index))?);
        Ok(Token::new(self.index(), self.generation(), index as u32))
    }

    pub fn free_token(&self, token: Token) {
        if let Some(cell) = cell(token).filter(|_| token.unit() == self.index()) {
            clear(cell);
            if cell.waiters.load(SeqCst) != 0 {
                wait::wake_all(Key::Token(token));
            }
            self.tokens.used.lock().give_back(token.index());
        }
    }
}

/// The cell of `token`, in whichever life of its unit.
#[inline]
pub fn cell(token: Token) -> Option<&'static TokenCell> {
    super::by_index(token.unit())?.tokens.cell(token.index())
}

/// What was last published through `token`, while the instance that made it lives.
#[inline]
pub fn sequence(token: Token) -> Option<Sequence> {
    let (unit, state) = (super::by_index(token.unit())?, cell(token)?.state.load(SeqCst));
    (!unit.is_dead() && unit.generation() == token.generation()).then_some(Sequence(state))
}
