//! The ranges of an address space that the kernel may page, and its log of having done so.
//!
//! The table of spans is a cache of the pager's regions: a fault outside it is merely slower. One
//! lock guards it. The kernel only tries that, and the pager takes it whatever the kernel does.

use crate::Word;
use crate::ring::{HEAD_WORDS, Ring};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use mortise_service::PAGE_BYTES;
use mortise_service::system::{Absent, PageRange, Permissions, Rule};

const PAGE: u64 = PAGE_BYTES as u64;

const LOG_SLOTS: u64 = 128;

// Its words. The log comes first.
const LOCK: usize = HEAD_WORDS + LOG_SLOTS as usize;
const COUNT: usize = LOCK + 1;
/// The span of the latest fault.
const HINT: usize = LOCK + 2;
/// The span that last made way for another.
const HAND: usize = LOCK + 3;
const SPANS: usize = LOCK + 4;

/// Few enough to search quickly.
const MAX_SPANS: usize = 32;

/// The size of a [`VSpace`].
pub const VSPACE_WORDS: usize = SPANS + 2 * MAX_SPANS;

// The bits of the lock.
const EDITING: u64 = 1;
const FAULTING: u64 = 2;

/// Beside the permissions, below a span's start.
const ZERO_FILLED: u64 = 8;

/// Private pages that are paged alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Where they are.
    pub range: PageRange,
    /// What a fault does there.
    pub rule: Rule,
}

/// The words of one address space.
pub struct VSpace<'a, W = AtomicU64>(pub &'a [W; VSPACE_WORDS]);

/// A [`VSpace`] that the pager has locked.
pub struct Editing<'a, W: Word = AtomicU64>(VSpace<'a, W>);

/// A [`VSpace`] that the kernel has locked, and whose log has room for one fault.
pub struct Faulting<'a, W: Word = AtomicU64>(VSpace<'a, W>);

impl<'a, W: Word> VSpace<'a, W> {
    /// How many faults the log holds.
    pub const LOG_ENTRIES: u64 = LOG_SLOTS;

    /// For the pager, one thread at a time. If a fault is under way, `outwait` is called. It takes
    /// and releases the lock that the kernel holds around [`VSpace::try_fault`].
    #[inline]
    pub fn edit(self, outwait: impl FnOnce()) -> Editing<'a, W> {
        if self.0[LOCK].fetch_or(EDITING, Acquire) & FAULTING != 0 {
            outwait();
        }
        Editing(self)
    }

    /// For the kernel, one core at a time. It fails if the pager is editing, or the log is full.
    #[inline]
    pub fn try_fault(self) -> Option<Faulting<'a, W>> {
        let before = self.0[LOCK].fetch_or(FAULTING, Acquire);
        let faulting = Faulting(self);
        (before & EDITING == 0 && faulting.0.log().len() < LOG_SLOTS).then_some(faulting)
    }

    #[inline]
    fn log(&self) -> Ring<'_, W, LOG_SLOTS> {
        Ring(self.0)
    }

    #[inline]
    fn count(&self) -> usize {
        self.0[COUNT].load(Relaxed).min(MAX_SPANS as u64) as usize
    }

    #[inline]
    fn words(&self, index: usize) -> [&W; 2] {
        [0, 1].map(|word| &self.0[SPANS + index % MAX_SPANS * 2 + word])
    }

    #[inline]
    fn get(&self, index: usize) -> Span {
        let [start, end] = self.words(index).map(|word| word.load(Relaxed));
        let absent = if start & ZERO_FILLED != 0 { Absent::Zeros } else { Absent::Elsewhere };
        let rule = Rule { permissions: Permissions::from_bits_truncate(start as u8), absent };
        Span { range: PageRange { start: start / PAGE * PAGE, end }, rule }
    }

    #[inline]
    fn set(&self, index: usize, Span { range, rule }: Span) {
        let [start, end] = self.words(index);
        let filled = if rule.absent == Absent::Zeros { ZERO_FILLED } else { 0 };
        start.store(range.start | filled | u64::from(rule.permissions.bits()), Relaxed);
        end.store(range.end, Relaxed);
    }
}

impl<W: Word> Editing<'_, W> {
    /// Empties the log. It hands over the address of each fault, and returns how many there were.
    #[inline]
    pub fn drain(&self, replay: impl FnMut(u64)) -> u64 {
        self.0.log().consume(LOG_SLOTS, replay)
    }

    /// Has the kernel page nothing in `range`.
    pub fn withdraw(&self, range: PageRange) {
        let mut cut_off = None;
        for index in (0..self.0.count()).rev() {
            let span @ Span { range: PageRange { start, end }, .. } = self.0.get(index);
            if end <= range.start || range.end <= start {
                continue;
            }
            let part = |start, end| {
                (start < end).then_some(Span { range: PageRange { start, end }, ..span })
            };
            let (below, above) = (part(start, range.start), part(range.end, end));
            cut_off = cut_off.or(below.and(above));
            match below.or(above) {
                Some(rest) => self.0.set(index, rest),
                None => {
                    let last = self.0.count().saturating_sub(1);
                    self.0.set(index, self.0.get(last));
                    self.0.0[COUNT].store(last as u64, Relaxed);
                }
            }
        }
        cut_off.into_iter().for_each(|span| self.add(span));
    }

    /// Has the kernel page `span`, in place of what overlaps it, and of another if the table is full.
    pub fn publish(&self, span: Span) {
        self.withdraw(span.range);
        self.add(span);
    }

    fn add(&self, span: Span) {
        let (words, count) = (self.0.0, self.0.count());
        let (counter, index, next) = if count < MAX_SPANS {
            (COUNT, count, count as u64 + 1)
        } else {
            let hand = words[HAND].load(Relaxed).wrapping_add(1);
            (HAND, hand as usize, hand)
        };
        self.0.set(index, span);
        words[counter].store(next, Relaxed);
    }

    /// Replaces its spans with those of `other`.
    pub fn copy_from(&self, other: &Self) {
        let count = other.0.count();
        for word in SPANS..SPANS + 2 * count {
            self.0.0[word].store(other.0.0[word].load(Relaxed), Relaxed);
        }
        self.0.0[COUNT].store(count as u64, Relaxed);
    }
}

impl<W: Word> Faulting<'_, W> {
    /// What the pager has decided for `address`.
    #[inline]
    pub fn rule(&self, address: u64) -> Option<Rule> {
        let (count, hint) = (self.0.count(), self.0.0[HINT].load(Relaxed) as usize);
        let covering = |index| {
            let Span { range, rule } = self.0.get(index);
            (range.start <= address && address < range.end).then_some(rule)
        };
        (hint < count).then(|| covering(hint)).flatten().or_else(|| {
            let (index, rule) = (0..count).find_map(|index| Some((index, covering(index)?)))?;
            self.0.0[HINT].store(index as u64, Relaxed);
            Some(rule)
        })
    }

    /// Logs a fault that has been resolved.
    #[inline]
    pub fn log(self, address: u64) {
        self.0.log().extend([address]);
    }
}

impl<W: Word> Drop for Editing<'_, W> {
    #[inline]
    fn drop(&mut self) {
        self.0.0[LOCK].fetch_and(!EDITING, Release);
    }
}

impl<W: Word> Drop for Faulting<'_, W> {
    #[inline]
    fn drop(&mut self) {
        self.0.0[LOCK].fetch_and(!FAULTING, Release);
    }
}
