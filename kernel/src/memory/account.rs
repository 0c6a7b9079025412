//! Accounts: counts of frames with a limit, in a tree. A frame is charged to the account of the
//! program that caused it to be allocated, and to those above, until it is freed.
//!
//! The root has no count. It stands for the machine, less its reserve.

use super::frames;
use crate::thread;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU64};
use mortise_service::system::{Account, Balance};
use mortise_service::{Error, Result};

/// Who a frame is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Payer {
    /// The kernel or a service, which may use up the reserve.
    System,
    Program(Account),
}

impl Payer {
    /// The root caller of the current thread.
    #[inline]
    pub fn current() -> Self {
        thread::current().space.borrow().as_ref().map_or(Self::System, |space| space.payer())
    }

    #[inline]
    pub fn account(self) -> Account {
        if let Self::Program(account) = self { account } else { Account::ROOT }
    }
}

struct Ledger {
    parent: AtomicU8,
    used: AtomicU64,
    peak: AtomicU64,
    limit: AtomicU64,
    refusals: AtomicU64,
}

static LEDGERS: [Ledger; 1 << u8::BITS] = [const {
    let [used, peak, limit, refusals] = [const { AtomicU64::new(0) }; 4];
    Ledger { parent: AtomicU8::new(0), used, peak, limit, refusals }
}; 1 << u8::BITS];

fn ledger(Account(index): Account) -> &'static Ledger {
    &LEDGERS[usize::from(index)]
}

/// `account` and those above it but the root. It ends even if a service has made a cycle.
fn lineage(account: Account) -> impl Iterator<Item = &'static Ledger> {
    let parent = |&account: &Account| Some(Account(ledger(account).parent.load(Relaxed)));
    core::iter::successors(Some(account), parent)
        .take_while(|&account| account != Account::ROOT)
        .take(Account::MAX_DEPTH)
        .map(ledger)
}

impl Ledger {
    fn credit(&self) {
        self.used.update(Relaxed, Relaxed, |used| used.saturating_sub(1));
    }
}

/// Counts one frame, or fails with `NOMEM` if that would pass a limit.
#[inline]
pub fn charge(account: Account) -> Result<()> {
    if account == Account::ROOT { Ok(()) } else { charge_lineage(account) }
}

fn charge_lineage(account: Account) -> Result<()> {
    for (charged, ledger) in lineage(account).enumerate() {
        let more = |used| (used < ledger.limit.load(Relaxed)).then_some(used + 1);
        let Ok(used) = ledger.used.try_update(Relaxed, Relaxed, more) else {
            lineage(account).take(charged).for_each(Ledger::credit);
            ledger.refusals.fetch_add(1, Relaxed);
            return Err(Error::NOMEM);
        };
        ledger.peak.fetch_max(used + 1, Relaxed);
    }
    Ok(())
}

/// Undoes a [`charge`].
#[inline(never)]
pub fn credit(account: Account) {
    lineage(account).for_each(Ledger::credit);
}

/// Starts `account` afresh below `parent`. What it was charged passes to its former parent.
pub fn open(account: Account, parent: Account) {
    let ledger = ledger(account);
    if ledger.used.load(Relaxed) != 0 {
        frames::recharge(account, Account(ledger.parent.load(Relaxed)));
    }
    ledger.parent.store(parent.0, Relaxed);
    [&ledger.used, &ledger.peak, &ledger.refusals].iter().for_each(|count| count.store(0, Relaxed));
    ledger.limit.store(u64::MAX, Relaxed);
}

pub fn set_limit(account: Account, frames: u64) {
    ledger(account).limit.store(frames, Relaxed);
}

pub fn balance(account: Account) -> Balance {
    let Ledger { parent, used, peak, limit, refusals } = ledger(account);
    let [used, peak, limit, refusals] =
        [used, peak, limit, refusals].map(|count| count.load(Relaxed));
    Balance { parent: Account(parent.load(Relaxed)), used, peak, limit, refusals }
}
