//! The lists of free frames, and the counts of the others.
//!
//! One lock guards them. Hot paths take and return frames in batches, so they seldom need it.

use super::frames::{self, Kind, MAX_RANGES};
use super::{PAGE, PhysAddr};
use crate::arch;
use crate::sync::{Masked, SpinLock};
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_abi::layout::MAX_CORES;
use mortise_service::system::FrameCounts;

/// Free frames that are linked through their words. Frame zero, which is never used, ends it.
#[derive(Clone, Copy, Default)]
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

/// Frames that were freed, and ranges that were never used.
struct Zone {
    freed: List,
    untouched: [Range<u64>; MAX_RANGES],
    /// Which of those have frames left.
    left: Range<usize>,
}

impl Zone {
    #[inline]
    fn take(&mut self) -> Option<PhysAddr> {
        self.freed.pop().or_else(|| {
            let range = self.untouched.get_mut(self.left.clone())?.first_mut()?;
            range.start += PAGE;
            self.left.start += usize::from(range.is_empty());
            Some(PhysAddr(range.start - PAGE))
        })
    }
}

pub struct Free {
    /// Within the direct map, and beyond it.
    zones: [Zone; 2],
    /// Former tables, which were cleared as they were taken apart.
    zeroed: List,
    total: u64,
    available: u64,
    /// How many of those are kept from programs.
    reserve: u64,
    /// By [`Kind`], modulo 2^64, with frames that a core has claimed still counted as blank.
    used: [u64; 4],
}

pub static FREE: SpinLock<Free> = SpinLock::new(Free {
    zones: [const { Zone { freed: List(0), untouched: [const { 0..0 }; MAX_RANGES], left: 0..0 } };
        2],
    zeroed: List(0),
    total: 0,
    available: 0,
    reserve: 0,
    used: [0; 4],
});

/// How many blank frames a core has made programs'.
#[repr(align(128))]
struct Claimed(AtomicU64);

static CLAIMED: [Claimed; MAX_CORES] = [const { Claimed(AtomicU64::new(0)) }; MAX_CORES];

#[inline]
pub fn count_claim(_: &Masked) {
    let Claimed(claimed) = &CLAIMED[arch::core().index % MAX_CORES];
    claimed.store(claimed.load(Relaxed) + 1, Relaxed);
}

impl Free {
    /// Adds one frame or more, wholly within the direct map, or wholly beyond it.
    pub fn add(&mut self, range: Range<u64>) {
        let zone = &mut self.zones[usize::from(range.start >= arch::direct_map_end().0)];
        if let Some(slot) = zone.untouched.get_mut(zone.left.end) {
            zone.left.end += 1;
            self.total += (range.end - range.start) / PAGE;
            self.available += (range.end - range.start) / PAGE;
            *slot = range;
        }
    }

    /// Counts frames that were in use from the start.
    pub fn add_image(&mut self, count: u64) {
        self.total += count;
        self.used[Kind::System as usize] += count;
    }

    pub fn set_reserve(&mut self, frames: u64) {
        self.reserve = frames;
    }

    /// How many frames programs may still have.
    #[inline]
    pub fn spare(&self) -> u64 {
        self.available.saturating_sub(self.reserve)
    }

    #[inline]
    pub fn count(&mut self, kind: Kind, change: i64) {
        self.used[kind as usize] = self.used[kind as usize].wrapping_add_signed(change);
        self.available = self.available.wrapping_add_signed(-change);
    }

    /// Takes a frame for use as `kind`, and says whether it holds zeros.
    #[inline]
    pub fn take(&mut self, kind: Kind) -> Option<(PhysAddr, bool)> {
        let preferred = match kind {
            Kind::Table => self.zeroed.pop().map(|frame| (frame, true)),
            Kind::Program | Kind::Blank => self.zones[1].take().map(|frame| (frame, false)),
            Kind::System => None,
        };
        let found = preferred
            .or_else(|| Some((self.zones[0].take()?, false)))
            .or_else(|| Some((self.zeroed.pop()?, true)))?;
        self.count(kind, 1);
        Some(found)
    }

    /// Takes `bytes` of frames for the system, from the lowest range that has never been used.
    pub fn take_run(&mut self, bytes: u64) -> Option<PhysAddr> {
        let mut ranges = self.zones[0].untouched.iter_mut();
        // No range but the first may be left empty.
        let range = ranges.find(|range| range.end - range.start > bytes)?;
        let start = PhysAddr(range.start);
        range.start += bytes;
        self.count(Kind::System, (bytes / PAGE) as i64);
        Some(start)
    }

    /// Takes back a table that holds only zeros.
    pub fn put_table(&mut self, table: PhysAddr) {
        self.zeroed.push(table);
        self.count(Kind::Table, -1);
    }

    /// A blank frame counts as free, since it is only waiting in a PCache.
    pub fn counts(&self) -> FrameCounts {
        let claimed: u64 = CLAIMED.iter().map(|claimed| claimed.0.load(Relaxed)).sum();
        let [programs, tables, system, _] = self.used;
        let (total, programs) = (self.total, programs.wrapping_add(claimed));
        let free = total.saturating_sub(programs + tables + system);
        FrameCounts { total, free, programs, tables, system }
    }
}

/// Frames of one kind and zone on their way to its list, which they join when this is dropped.
pub struct Batch {
    frames: List,
    /// The frame that came first, and so ends the list.
    last: PhysAddr,
    count: i64,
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
        let ((kind, is_high), mut free) = (self.class, FREE.lock());
        let list = &mut free.zones[usize::from(is_high)].freed;
        frames::set_link(self.last, list.0);
        *list = self.frames;
        free.count(kind, -self.count);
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
