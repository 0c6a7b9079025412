//! The lists of free frames, and the counts of the others.
//!
//! Each core has lists of its own, to which the frames that it frees go. It touches another's only
//! when it has run out and no frame is left that was never used.

use super::frames::{self, Kind, MAX_RANGES};
use super::{PAGE, PhysAddr};
use crate::arch;
use crate::sync::{Held, Masked, SpinLock};
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use mortise_abi::layout::MAX_CORES;
use mortise_service::system::FrameCounts;

/// How many frames a core that has run out takes for itself: of those never used, and of another's.
const FRESH_FRAMES: u64 = 512;
const TAKEN_FRAMES: usize = 64;

/// Free frames that are linked through their words. Frame zero, which is never used, ends it.
#[derive(Clone, Copy)]
struct List(u32);

impl List {
    #[inline]
    fn pop(&mut self) -> Option<PhysAddr> {
        let frame = (self.0 != 0).then(|| PhysAddr::of_frame(self.0))?;
        self.0 = frames::link(frame);
        Some(frame)
    }

    #[inline]
    fn push(&mut self, frame: PhysAddr) {
        frames::set_link(frame, self.0);
        self.0 = frame.frame_number();
    }
}

/// One core's frames: those that were freed, and a range that was never used.
#[repr(align(64))]
struct Share {
    freed: List,
    fresh: Range<u64>,
}

impl Share {
    #[inline]
    fn pop(&mut self) -> Option<PhysAddr> {
        self.freed.pop().or_else(|| {
            let frame = PhysAddr(self.fresh.start);
            (frame.0 < self.fresh.end).then_some(frame).inspect(|_| self.fresh.start += PAGE)
        })
    }
}

/// The free frames of one class.
struct Stock {
    /// It rises after a frame has joined and falls before one leaves, so whoever lowers it finds one.
    count: AtomicU64,
    shares: [SpinLock<Share>; MAX_CORES],
    untouched: SpinLock<[Range<u64>; MAX_RANGES]>,
}

/// Within the direct map, and beyond it.
static LOW: Stock = Stock::new();
static HIGH: Stock = Stock::new();
/// Former tables, which were cleared as they were taken apart.
static ZEROED: Stock = Stock::new();

static TOTAL: AtomicU64 = AtomicU64::new(0);
/// How many free frames are kept from programs.
static RESERVE: AtomicU64 = AtomicU64::new(0);

/// What one core has added to the frames in use, by [`Kind`] and modulo 2^64. That of blank ones
/// means nothing.
#[repr(align(128))]
struct Used([AtomicU64; 4]);

static USED: [Used; MAX_CORES] = [const { Used([const { AtomicU64::new(0) }; 4]) }; MAX_CORES];

impl Stock {
    const fn new() -> Self {
        Self {
            count: AtomicU64::new(0),
            shares: [const { SpinLock::new(Share { freed: List(0), fresh: 0..0 }) }; MAX_CORES],
            untouched: SpinLock::new([const { 0..0 }; MAX_RANGES]),
        }
    }

    #[inline]
    fn of(frame: PhysAddr) -> &'static Self {
        if frame < arch::direct_map_end() { &LOW } else { &HIGH }
    }

    #[inline]
    fn own_share(&self, masked: &Masked) -> Held<'_, Share> {
        self.shares[arch::core().index % MAX_CORES].lock_masked(masked)
    }

    /// Lays claim to up to `wanted` frames, and says to how many.
    #[inline]
    fn claim(&self, wanted: u64) -> u64 {
        let rest = |count: u64| (count > 0).then(|| count.saturating_sub(wanted));
        self.count.try_update(AcqRel, Acquire, rest).map_or(0, |count| count.min(wanted))
    }

    /// Passes up to `wanted` frames to `visit`, and says how many.
    #[inline]
    fn take(&self, wanted: u64, masked: &Masked, mut visit: impl FnMut(PhysAddr)) -> u64 {
        let claimed = self.claim(wanted);
        let mut left = claimed;
        while left > 0 {
            let mut share = self.own_share(masked);
            while left > 0
                && let Some(frame) = share.pop()
            {
                visit(frame);
                left -= 1;
            }
            drop(share);
            if left > 0 {
                self.restock(masked);
            }
        }
        claimed
    }

    #[inline]
    fn take_one(&self, masked: &Masked) -> Option<PhysAddr> {
        let mut found = None;
        self.take(1, masked, |frame| found = Some(frame));
        found
    }

    /// A frame, if this core has one.
    #[inline]
    fn take_own(&self, masked: &Masked) -> Option<PhysAddr> {
        let mut share = self.own_share(masked);
        (share.freed.0 != 0 && self.claim(1) == 1).then(|| share.freed.pop())?
    }

    /// Finds frames for this core, which has none, unless they are on their way to another.
    #[cold]
    fn restock(&self, masked: &Masked) {
        let mut untouched = self.untouched.lock_masked(masked);
        if let Some(range) = untouched.iter_mut().find(|range| !range.is_empty()) {
            let fresh = range.start..range.end.min(range.start + FRESH_FRAMES * PAGE);
            range.start = fresh.end;
            return self.own_share(masked).fresh = fresh;
        }
        drop(untouched);
        let mut taken = List(0);
        for share in &self.shares {
            let mut share = share.lock_masked(masked);
            core::iter::from_fn(|| share.pop()).take(TAKEN_FRAMES).for_each(|it| taken.push(it));
            if taken.0 != 0 {
                break;
            }
        }
        self.own_share(masked).freed = taken;
    }

    /// Takes back the `count` frames of `list`, which ends with `last`.
    #[inline]
    fn put(&self, list: List, last: PhysAddr, count: u64, masked: &Masked) {
        let mut share = self.own_share(masked);
        frames::set_link(last, share.freed.0);
        share.freed = list;
        self.count.fetch_add(count, AcqRel);
    }
}

/// Counts `change` more frames as in use for `kind`.
#[inline]
pub fn count(kind: Kind, change: i64, _: &Masked) {
    let used = &USED[arch::core().index % MAX_CORES].0[kind as usize];
    used.store(used.load(Relaxed).wrapping_add_signed(change), Relaxed);
}

/// Adds one frame or more, wholly within the direct map, or wholly beyond it.
pub fn add(range: Range<u64>) {
    let (stock, frames) = (Stock::of(PhysAddr(range.start)), (range.end - range.start) / PAGE);
    if let Some(slot) = stock.untouched.lock().iter_mut().find(|slot| slot.is_empty()) {
        *slot = range;
        stock.count.fetch_add(frames, AcqRel);
        TOTAL.fetch_add(frames, Relaxed);
    }
}

/// Counts frames that were in use from the start.
pub fn add_image(frames: u64) {
    TOTAL.fetch_add(frames, Relaxed);
    count(Kind::System, frames as i64, &Masked::new());
}

pub fn set_reserve(frames: u64) {
    RESERVE.store(frames, Relaxed);
}

/// How many frames programs may still have.
#[inline]
pub fn spare() -> u64 {
    let available = LOW.count.load(Relaxed) + HIGH.count.load(Relaxed) + ZEROED.count.load(Relaxed);
    available.saturating_sub(RESERVE.load(Relaxed))
}

/// Takes a frame for use as `kind`, and says whether it holds zeros.
#[inline]
pub fn take(kind: Kind) -> Option<(PhysAddr, bool)> {
    let masked = Masked::new();
    let preferred = match kind {
        Kind::Table => ZEROED.take_own(&masked).map(|frame| (frame, true)),
        Kind::Program | Kind::Blank => HIGH.take_one(&masked).map(|frame| (frame, false)),
        Kind::System => None,
    };
    let found = preferred
        .or_else(|| Some((LOW.take_one(&masked)?, false)))
        .or_else(|| Some((ZEROED.take_one(&masked)?, true)))?;
    count(kind, 1, &masked);
    Some(found)
}

/// Passes up to `wanted` frames to `visit`, for use as blank ones, which are not counted.
pub fn take_blanks(wanted: u64, mut visit: impl FnMut(PhysAddr)) {
    let masked = Masked::new();
    let more = |done, stock: &Stock| done + stock.take(wanted - done, &masked, &mut visit);
    [&HIGH, &LOW, &ZEROED].into_iter().fold(0, more);
}

/// Takes `bytes` of frames for the system, from the lowest range that has never been used.
pub fn take_run(bytes: u64) -> Option<PhysAddr> {
    let (mut untouched, frames) = (LOW.untouched.lock(), bytes / PAGE);
    let range = untouched.iter_mut().find(|range| range.end - range.start >= bytes)?;
    LOW.count.try_update(AcqRel, Acquire, |count| count.checked_sub(frames)).ok()?;
    range.start += bytes;
    count(Kind::System, frames as i64, &Masked::new());
    Some(PhysAddr(range.start - bytes))
}

/// Takes back a table that holds only zeros.
pub fn put_table(table: PhysAddr) {
    let masked = Masked::new();
    ZEROED.put(List(table.frame_number()), table, 1, &masked);
    count(Kind::Table, -1, &masked);
}

/// A blank frame counts as free, since it is only waiting in a PCache.
pub fn counts() -> FrameCounts {
    let [programs, tables, system] = [Kind::Program, Kind::Table, Kind::System].map(|kind| {
        let parts = USED.iter().map(|used| used.0[kind as usize].load(Relaxed));
        // A frame may be seen freed on one core, and not yet taken on another.
        parts.fold(0, u64::wrapping_add).cast_signed().max(0).cast_unsigned()
    });
    let total = TOTAL.load(Relaxed);
    let free = total.saturating_sub(programs + tables + system);
    FrameCounts { total, free, programs, tables, system }
}

/// Frames of one kind and class on their way to its list, which they join when this is dropped.
pub struct Batch {
    frames: List,
    /// The frame that came first, and so ends the list.
    last: PhysAddr,
    count: u64,
    class: (Kind, bool),
}

impl Batch {
    #[inline]
    pub fn new() -> Self {
        Self { frames: List(0), last: PhysAddr(0), count: 0, class: (Kind::Program, false) }
    }

    /// Adds a frame that has lost its last reference.
    #[inline]
    pub fn push(&mut self, frame: PhysAddr, kind: Kind) {
        let class = (kind, frame >= arch::direct_map_end());
        if self.count == 0 || class != self.class {
            *self = Self { frames: List(0), last: frame, count: 0, class };
        }
        self.frames.push(frame);
        self.count += 1;
    }

    fn hand_in(&self) {
        let masked = Masked::new();
        Stock::of(self.last).put(self.frames, self.last, self.count, &masked);
        count(self.class.0, -(self.count as i64), &masked);
    }
}

impl Drop for Batch {
    #[inline]
    fn drop(&mut self) {
        if self.count != 0 {
            self.hand_in();
        }
    }
}
