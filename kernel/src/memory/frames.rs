//! Physical frames: a count of references for each, and the lists of free ones.
//!
//! A reference is a mapping, a copy in progress, or the hold of a service. Whoever removes a
//! mapping flushes it from every TLB before releasing the reference.

use super::{PAGE, PhysAddr};
use crate::arch;
use crate::sync::{Masked, SpinLock};
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use mortise_service::system::{Frame, FrameCounts};
use mortise_service::{Error, Result};
use spin::Once;

/// The most separate ranges of RAM that are used.
pub const MAX_RANGES: usize = 16;

/// What a frame is for. Only a program's may lie beyond the direct map.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Program,
    Table,
    System,
}

// A frame's word. The low half counts references or, in a free frame, is the next free number.
const COUNT: u64 = 0xffff_ffff;
const HOLDER_SHIFT: u32 = 32;
/// One more than the unit that holds the frame, or zero.
const HOLDER: u64 = 0x7f << HOLDER_SHIFT;
/// Its holder wants every mapping of it removed.
const RECALLED: u64 = 1 << 39;
const KIND_SHIFT: u32 = 40;
const GENERATION_SHIFT: u32 = 64 - Frame::GENERATION_BITS;

struct Words {
    first: u64,
    all: &'static [AtomicU64],
    ram: [Range<u64>; MAX_RANGES],
}

/// Frames that were freed, and ranges that were never used.
struct Zone {
    freed: u32,
    untouched: [Range<u64>; MAX_RANGES],
}

struct Free {
    /// Within the direct map, and beyond it.
    zones: [Zone; 2],
    total: u64,
    /// By [`Kind`].
    used: [u64; 3],
}

static WORDS: Once<Words> = Once::new();
static FREE: SpinLock<Free> = SpinLock::new(Free {
    zones: [const { Zone { freed: 0, untouched: [const { 0..0 }; MAX_RANGES] } }; 2],
    total: 0,
    used: [0; 3],
});

#[inline]
fn try_word(frame: PhysAddr) -> Option<&'static AtomicU64> {
    // SAFETY: `init` runs before anything else in the kernel can name a frame.
    let words = unsafe { WORDS.get_unchecked() };
    words.all.get((frame.0 / PAGE).wrapping_sub(words.first) as usize)
}

#[inline]
fn word(frame: PhysAddr) -> &'static AtomicU64 {
    try_word(frame).expect("the frame is in RAM")
}

/// Takes over `ram`, page-aligned ranges in rising order, but for the `image` within it. The
/// words go right after the image. The very last frame is kept for [`top`].
pub fn init(ram: &[Range<u64>], image: Range<u64>) {
    let (first, end) = (ram[0].start / PAGE, ram[ram.len() - 1].end - PAGE);
    let count = (end / PAGE - first) as usize;
    let reserved = image.start..(image.end + 8 * count as u64).next_multiple_of(PAGE);
    let fits = ram.iter().any(|range| range.contains(&reserved.start) && reserved.end < range.end);
    if !fits || reserved.end > arch::direct_map_end().0 {
        crate::report::refuse(format_args!("the image needs more memory than the machine has"));
    }
    // SAFETY: the memory is RAM within the direct map that nothing else uses, and zero is valid.
    let all = unsafe {
        let words = PhysAddr(image.end).direct::<AtomicU64>();
        words.write_bytes(0, count);
        core::slice::from_raw_parts(words, count)
    };
    WORDS.call_once(|| Words {
        first,
        all,
        ram: core::array::from_fn(|index| ram.get(index).cloned().unwrap_or_default()),
    });

    let mut free = FREE.lock();
    let limit = arch::direct_map_end().0.min(end);
    let bounds = [(0, PAGE..reserved.start), (0, reserved.end..limit), (1, limit..end)];
    for (zone, bound) in bounds {
        for range in ram.iter().map(|range| range.start.max(bound.start)..range.end.min(bound.end))
        {
            if let Some(slot) = free.zones[zone].untouched.iter_mut().find(|slot| slot.is_empty())
                && !range.is_empty()
            {
                *slot = range.clone();
                free.total += (range.end - range.start) / PAGE;
            }
        }
    }
    let reserved_frames = (reserved.end - reserved.start) / PAGE;
    free.total += reserved_frames;
    free.used[Kind::System as usize] = reserved_frames;
}

pub fn overlaps_ram(range: Range<u64>) -> bool {
    WORDS.wait().ram.iter().any(|ram| ram.start < range.end && range.start < ram.end)
}

/// The highest frame of the machine, which is never handed out.
pub fn top() -> PhysAddr {
    let words = WORDS.wait();
    PhysAddr((words.first + words.all.len() as u64) * PAGE)
}

impl Zone {
    fn take(&mut self) -> Option<PhysAddr> {
        if self.freed != 0 {
            let frame = PhysAddr(u64::from(self.freed) * PAGE);
            self.freed = word(frame).load(Relaxed) as u32;
            return Some(frame);
        }
        let range = self.untouched.iter_mut().find(|range| !range.is_empty())?;
        range.start += PAGE;
        Some(PhysAddr(range.start - PAGE))
    }
}

fn begin_use(frame: PhysAddr, kind: Kind) {
    let word = word(frame);
    let generation = (word.load(Relaxed) >> GENERATION_SHIFT) + 1;
    word.store(generation << GENERATION_SHIFT | (kind as u64) << KIND_SHIFT | 1, Release);
}

/// A frame with one reference, and whatever it held before.
fn allocate_dirty(kind: Kind) -> Result<PhysAddr> {
    let mut free = FREE.lock();
    let high = if kind == Kind::Program { free.zones[1].take() } else { None };
    let frame = high.or_else(|| free.zones[0].take()).ok_or(Error::NOMEM)?;
    free.used[kind as usize] += 1;
    begin_use(frame, kind);
    Ok(frame)
}

/// A zeroed frame with one reference.
pub fn allocate(kind: Kind) -> Result<PhysAddr> {
    let frame = allocate_dirty(kind)?;
    // SAFETY: the frame is new, so nothing else uses it.
    unsafe { arch::zero_page(arch::reach(frame, 0, &Masked::new())) };
    Ok(frame)
}

/// A copy of a program's frame, to which the caller has a reference.
pub fn duplicate(original: PhysAddr) -> Result<PhysAddr> {
    let (copy, masked) = (allocate_dirty(Kind::Program)?, Masked::new());
    // SAFETY: both are whole frames, and the target is new.
    unsafe { arch::copy_page(arch::reach(copy, 0, &masked), arch::reach(original, 1, &masked)) };
    Ok(copy)
}

/// Turns a frame of the boot image into a program's, with one reference.
pub fn adopt(frame: PhysAddr) {
    let mut free = FREE.lock();
    free.used[Kind::System as usize] -= 1;
    free.used[Kind::Program as usize] += 1;
    begin_use(frame, Kind::Program);
}

/// Adds a reference to a frame that has one. Each needs a table entry, so they cannot overflow.
#[inline]
pub fn share(frame: PhysAddr) {
    word(frame).fetch_add(1, Relaxed);
}

#[inline]
pub fn release(frame: PhysAddr) {
    let before = word(frame).fetch_sub(1, AcqRel);
    if before & COUNT == 1 {
        put_back(frame, before);
    }
}

fn put_back(frame: PhysAddr, state: u64) {
    let mut free = FREE.lock();
    free.used[(state >> KIND_SHIFT) as usize & 3] -= 1;
    let zone = &mut free.zones[usize::from(frame >= arch::direct_map_end())];
    word(frame).store(state & !(COUNT | HOLDER) | u64::from(zone.freed), Relaxed);
    zone.freed = (frame.0 / PAGE) as u32;
}

/// Whether the caller's reference is the only one.
pub fn is_sole_reference(frame: PhysAddr) -> bool {
    word(frame).load(Acquire) & COUNT == 1
}

fn holder_bits(unit: u8) -> u64 {
    (u64::from(unit) + 1) << HOLDER_SHIFT
}

/// Makes the caller's reference to a new frame the hold of `unit`.
pub fn hold(frame: PhysAddr, unit: u8) -> Frame {
    let state = word(frame).fetch_or(holder_bits(unit), AcqRel);
    Frame::new((frame.0 / PAGE) as u32, (state >> GENERATION_SHIFT) as u32)
}

/// Changes the word of a frame that a service named, if `change` accepts it.
fn update(frame: PhysAddr, change: impl Fn(u64) -> Option<u64>) -> Result<PhysAddr> {
    let word = try_word(frame).ok_or(Error::STALE)?;
    word.try_update(AcqRel, Acquire, change).map(|_| frame).map_err(|_| Error::STALE)
}

fn address(frame: Frame) -> PhysAddr {
    PhysAddr(u64::from(frame.number()) * PAGE)
}

fn is_same_use(state: u64, frame: Frame) -> bool {
    state >> GENERATION_SHIFT == frame.generation().into()
}

/// Adds a reference to a frame that some service still holds.
pub fn share_held(frame: Frame) -> Result<PhysAddr> {
    update(address(frame), |state| {
        (state & HOLDER != 0 && is_same_use(state, frame)).then_some(state + 1)
    })
}

/// Adds a reference to a frame that `unit` holds.
pub fn share_held_by(frame: PhysAddr, unit: u8) -> Result<PhysAddr> {
    update(frame, |state| (state & HOLDER == holder_bits(unit)).then_some(state + 1))
}

/// Ends the hold of `unit` on `frame`.
pub fn let_go(frame: Frame, unit: u8) -> Result<()> {
    let is_held = |state| state & HOLDER == holder_bits(unit) && is_same_use(state, frame);
    update(address(frame), |state| is_held(state).then_some(state & !(HOLDER | RECALLED)))
        .map(release)
}

/// Gives a frame that `unit` holds its next name, and marks it for [`is_recalled`].
pub fn begin_recall(frame: Frame, unit: u8) {
    let is_held = |state| state & HOLDER == holder_bits(unit) && is_same_use(state, frame);
    // What the unit does not hold is left alone.
    let _ = update(address(frame), |state| {
        is_held(state).then_some(state.wrapping_add(1 << GENERATION_SHIFT) | RECALLED)
    });
}

#[inline]
pub fn is_recalled(frame: PhysAddr) -> bool {
    word(frame).load(Relaxed) & RECALLED != 0
}

/// Ends the recall of a frame of `unit` unless something else still refers to it, and says
/// whether it is over.
pub fn end_recall(frame: Frame, unit: u8) -> bool {
    let is_pending = |state| state & (HOLDER | RECALLED) == holder_bits(unit) | RECALLED;
    let _ = update(address(frame), |state| {
        (is_pending(state) && state & COUNT == 1).then_some(state & !RECALLED)
    });
    !try_word(address(frame)).is_some_and(|word| is_pending(word.load(Acquire)))
}

/// Ends every hold of a unit that has died.
pub fn let_go_all(unit: u8) {
    let words = WORDS.wait();
    for (number, word) in (words.first..).zip(words.all) {
        if word.load(Relaxed) & HOLDER == holder_bits(unit) {
            word.fetch_and(!(HOLDER | RECALLED), AcqRel);
            release(PhysAddr(number * PAGE));
        }
    }
}

pub fn counts() -> FrameCounts {
    let Free { total, used: [programs, tables, system], .. } = *FREE.lock();
    FrameCounts { total, free: total - programs - tables - system, programs, tables, system }
}
