//! Physical frames: for each its kind, its holder and a count of references.
//!
//! A reference is a mapping, a copy in progress, or the hold of a service. Whoever removes a
//! mapping flushes it from every TLB before releasing the reference.

use super::account::{self, Payer};
use super::free::{self, Batch};
use super::{PAGE, PhysAddr};
use crate::arch;
use crate::sync::Masked;
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};
use mortise_service::system::{Account, Frame, FrameCounts};
use mortise_service::{Error, Result};
use spin::Once;

/// The most separate ranges of RAM that are used.
pub const MAX_RANGES: usize = 16;

/// What a frame is for. Only a program's or a blank one may lie beyond the direct map.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Program,
    Table,
    System,
    /// For a PCache. It still has its last user's bytes, so nothing but [`claim`] accepts it.
    Blank,
}

// A frame's word. The low half counts references. In a free frame it is the next free number, and
// in a table, which has one owner, it belongs to `table`.
const COUNT: u64 = 0xffff_ffff;
const HOLDER_SHIFT: u32 = 32;
/// One more than the unit that holds the frame, or zero.
const HOLDER: u64 = 0x3f << HOLDER_SHIFT;
/// It has an entry in [`Records::accounts`].
const CHARGED: u64 = 1 << 38;
/// Its holder wants every mapping of it removed.
const RECALLED: u64 = 1 << 39;
const KIND_SHIFT: u32 = 40;
const KIND: u64 = 3 << KIND_SHIFT;
const GENERATION_SHIFT: u32 = 64 - Frame::GENERATION_BITS;

const _: () = assert!(mortise_abi::layout::MAX_SERVICES < (HOLDER >> HOLDER_SHIFT) as usize);

struct Records {
    first: u64,
    words: &'static [AtomicU64],
    accounts: &'static [AtomicU8],
    ram: [Range<u64>; MAX_RANGES],
    zero: PhysAddr,
}

static RECORDS: Once<Records> = Once::new();

#[inline]
fn records() -> &'static Records {
    // SAFETY: `init` runs before anything else in the kernel can name a frame.
    unsafe { RECORDS.get_unchecked() }
}

#[inline]
fn position(frame: PhysAddr) -> usize {
    (frame.0 / PAGE).wrapping_sub(records().first) as usize
}

#[inline]
fn try_word(frame: PhysAddr) -> Option<&'static AtomicU64> {
    records().words.get(position(frame))
}

#[inline]
fn word(frame: PhysAddr) -> &'static AtomicU64 {
    try_word(frame).expect("the frame is in RAM")
}

const fn kind_bits(kind: Kind) -> u64 {
    (kind as u64) << KIND_SHIFT
}

/// Takes over `ram`, page-aligned ranges in rising order, but for the `image` within it. The zero
/// page and the records go right after the image. The very last frame is kept for [`top`].
pub fn init(ram: &[Range<u64>], image: Range<u64>) {
    let (first, end) = (ram[0].start / PAGE, ram[ram.len() - 1].end - PAGE);
    let count = (end / PAGE - first) as usize;
    let zero = PhysAddr(image.end.next_multiple_of(PAGE));
    let (words, accounts) = (zero + PAGE, zero + PAGE + 8 * count as u64);
    let reserved = image.start..(accounts.0 + count as u64).next_multiple_of(PAGE);
    let fits = ram.iter().any(|range| range.contains(&reserved.start) && reserved.end < range.end);
    if !fits || reserved.end > arch::direct_map_end().0 {
        crate::report::refuse(format_args!("the image needs more memory than the machine has"));
    }
    // SAFETY: the memory is RAM within the direct map that nothing else uses, and zero is valid.
    let (words, accounts) = unsafe {
        (zero.0..reserved.end)
            .step_by(PAGE as usize)
            .for_each(|page| arch::zero_page(PhysAddr(page).direct()));
        let words = core::slice::from_raw_parts(words.direct(), count);
        (words, core::slice::from_raw_parts(accounts.direct(), count))
    };
    let ranges = core::array::from_fn(|index| ram.get(index).cloned().unwrap_or_default());
    RECORDS.call_once(|| Records { first, words, accounts, ram: ranges, zero });
    // Two references for good, so that it is never freed and never anybody's own.
    word(zero).store(kind_bits(Kind::System) | 2, Relaxed);

    let limit = arch::direct_map_end().0.min(end);
    for bound in [PAGE..reserved.start, reserved.end..limit, limit..end] {
        let parts = ram.iter().map(|range| range.start.max(bound.start)..range.end.min(bound.end));
        parts.filter(|part| !part.is_empty()).for_each(free::add);
    }
    free::add_image((reserved.end - reserved.start) / PAGE);
}

pub fn overlaps_ram(range: Range<u64>) -> bool {
    records().ram.iter().any(|ram| ram.start < range.end && range.start < ram.end)
}

/// The highest frame of the machine, which is never handed out.
pub fn top() -> PhysAddr {
    PhysAddr((records().first + records().words.len() as u64) * PAGE)
}

/// The page of zeros. It is only ever mapped read-only, and its mappings are not references.
#[inline]
pub fn zero() -> PhysAddr {
    records().zero
}

/// The low half of the word of a free frame or a table.
#[inline]
pub(super) fn link(frame: PhysAddr) -> u32 {
    word(frame).load(Relaxed) as u32
}

/// Sets it. The caller is the frame's only user.
#[inline]
pub(super) fn set_link(frame: PhysAddr, link: u32) {
    word(frame).store(word(frame).load(Relaxed) & !COUNT | u64::from(link), Relaxed);
}

/// The bit that says that `frame` is on `account`, once that has been noted.
#[inline]
fn note_account(frame: PhysAddr, account: Account) -> u64 {
    if account == Account::ROOT {
        return 0;
    }
    records().accounts[position(frame)].store(account.0, Relaxed);
    CHARGED
}

/// Starts the next use of a frame, with `state` below its generation.
#[inline]
fn begin_use(frame: PhysAddr, state: u64) -> Frame {
    let word = word(frame);
    let state = ((word.load(Relaxed) >> GENERATION_SHIFT) + 1) << GENERATION_SHIFT | state;
    word.store(state, Release);
    Frame::new(frame.frame_number(), (state >> GENERATION_SHIFT) as u32)
}

/// A frame with one reference, and whether it holds zeros rather than whatever it held before.
#[inline]
pub fn allocate_dirty(kind: Kind, payer: Payer) -> Result<(PhysAddr, bool)> {
    account::charge(payer.account())?;
    let found = if payer == Payer::System || free::spare() > 0 { free::take(kind) } else { None };
    let Some((frame, is_zeroed)) = found else {
        account::credit(payer.account());
        return Err(Error::NOMEM);
    };
    let count = u64::from(kind != Kind::Table);
    begin_use(frame, kind_bits(kind) | note_account(frame, payer.account()) | count);
    Ok((frame, is_zeroed))
}

/// A zeroed frame with one reference, for the system.
pub fn allocate(kind: Kind) -> Result<PhysAddr> {
    allocate_for(kind, Payer::System)
}

/// A zeroed frame with one reference.
pub fn allocate_for(kind: Kind, payer: Payer) -> Result<PhysAddr> {
    let (frame, is_zeroed) = allocate_dirty(kind, payer)?;
    if !is_zeroed {
        // SAFETY: the frame is new, so nothing else uses it.
        unsafe { initialise(frame, zero(), &Masked::new()) };
    }
    Ok(frame)
}

/// The first of a run of zeroed frames in the direct map, each with one reference.
pub fn set_aside(bytes: u64) -> Result<PhysAddr> {
    let start = free::take_run(bytes).ok_or(Error::NOMEM)?;
    for frame in (0..bytes).step_by(PAGE as usize).map(|offset| start + offset) {
        begin_use(frame, kind_bits(Kind::System) | 1);
        // SAFETY: the frame is new, so nothing else uses it.
        unsafe { initialise(frame, zero(), &Masked::new()) };
    }
    Ok(start)
}

/// Makes `frame` a copy of `original`, to which the caller has a reference.
///
/// # Safety
///
/// Nothing else uses `frame`.
#[inline]
pub unsafe fn initialise(frame: PhysAddr, original: PhysAddr, masked: &Masked) {
    let target = arch::reach(frame, 0, masked);
    // SAFETY: both are whole frames, and the caller vouches for the target.
    unsafe {
        if original == zero() {
            arch::zero_page(target);
        } else {
            arch::copy_page(target, arch::reach(original, 1, masked));
        }
    }
}

/// Has `unit` hold as many blank frames as `names` has room for and programs may have. It returns
/// how many.
pub fn hold_blanks(unit: u8, names: &mut [Frame]) -> usize {
    let (state, mut count) = (kind_bits(Kind::Blank) | holder_bits(unit) | 1, 0);
    free::take_blanks(free::spare().min(names.len() as u64), |frame| {
        names[count] = begin_use(frame, state);
        count += 1;
    });
    count
}

/// Makes a blank frame that `unit` holds a program's, with one reference, and notes that it is on
/// `account`, which has been charged. Anything else that `frame` may name is left alone.
#[inline]
pub fn claim(frame: Frame, unit: u8, account: Account, masked: &Masked) -> Option<PhysAddr> {
    let (found, generation) = (address(frame), u64::from(frame.generation()) << GENERATION_SHIFT);
    let (word, claimed) = (try_word(found)?, generation | kind_bits(Kind::Program) | 1);
    let blank = generation | kind_bits(Kind::Blank) | holder_bits(unit) | 1;
    word.compare_exchange(blank, claimed, AcqRel, Relaxed).ok()?;
    word.store(claimed | note_account(found, account), Relaxed);
    free::count(Kind::Program, 1, masked);
    Some(found)
}

/// Turns a frame of the boot image into a program's, with one reference.
pub fn adopt(frame: PhysAddr) {
    let masked = Masked::new();
    free::count(Kind::System, -1, &masked);
    free::count(Kind::Program, 1, &masked);
    begin_use(frame, kind_bits(Kind::Program) | 1);
}

/// Adds a reference to a frame that has one, and says whether that was the only one. Each needs a
/// table entry, so they cannot overflow.
#[inline]
pub fn share(frame: PhysAddr) -> bool {
    word(frame).fetch_add(1, Relaxed) & COUNT == 1
}

#[inline(always)]
pub fn release(frame: PhysAddr) {
    #[inline(never)]
    fn free_one(frame: PhysAddr, state: u64) {
        put_back(frame, state, &mut Batch::new());
    }

    let before = word(frame).fetch_sub(1, AcqRel);
    if before & COUNT == 1 {
        free_one(frame, before);
    }
}

/// Gives up a reference. If it was the last, the frame is free once `batch` has been dropped.
#[inline(always)]
pub fn release_into(frame: PhysAddr, batch: &mut Batch) {
    let before = word(frame).fetch_sub(1, AcqRel);
    if before & COUNT == 1 {
        put_back(frame, before, batch);
    }
}

fn put_back(frame: PhysAddr, state: u64, batch: &mut Batch) {
    const KINDS: [Kind; 4] = [Kind::Program, Kind::Table, Kind::System, Kind::Blank];
    end_charge(frame, state);
    batch.push(frame, KINDS[((state & KIND) >> KIND_SHIFT) as usize]);
}

#[inline]
fn end_charge(frame: PhysAddr, state: u64) {
    if state & CHARGED != 0 {
        account::credit(Account(records().accounts[position(frame)].swap(0, Relaxed)));
    }
}

/// Frees a table that holds only zeros.
pub(super) fn release_table(table: PhysAddr) {
    end_charge(table, word(table).load(Relaxed));
    free::put_table(table);
}

/// Notes that the frames which were on the account `from` are on `to`.
pub(super) fn recharge(from: Account, to: Account) {
    for account in records().accounts.iter().filter(|account| account.load(Relaxed) == from.0) {
        // It fails for a frame that has been freed meanwhile.
        let _ = account.compare_exchange(from.0, to.0, Relaxed, Relaxed);
    }
}

/// Whether the caller's reference is the only one.
#[inline]
pub fn is_sole_reference(frame: PhysAddr) -> bool {
    word(frame).load(Acquire) & COUNT == 1
}

#[inline]
fn holder_bits(unit: u8) -> u64 {
    (u64::from(unit) + 1) << HOLDER_SHIFT
}

/// Makes the caller's reference to a new frame the hold of `unit`.
pub fn hold(frame: PhysAddr, unit: u8) -> Frame {
    let state = word(frame).fetch_or(holder_bits(unit), AcqRel);
    Frame::new(frame.frame_number(), (state >> GENERATION_SHIFT) as u32)
}

/// Changes the word of a frame that a service named, if `change` accepts it.
#[inline(always)]
fn update(frame: PhysAddr, change: impl Fn(u64) -> Option<u64>) -> Result<PhysAddr> {
    let word = try_word(frame).ok_or(Error::STALE)?;
    word.try_update(AcqRel, Acquire, change).map(|_| frame).map_err(|_| Error::STALE)
}

#[inline]
fn address(frame: Frame) -> PhysAddr {
    PhysAddr::of_frame(frame.number())
}

fn is_same_use(state: u64, frame: Frame) -> bool {
    state >> GENERATION_SHIFT == frame.generation().into()
}

#[inline]
fn is_lendable(state: u64, frame: Frame) -> bool {
    state & HOLDER != 0 && state & KIND == kind_bits(Kind::Program) && is_same_use(state, frame)
}

/// Where a frame is that some service holds at this moment.
pub fn find_held(frame: Frame) -> Option<PhysAddr> {
    is_lendable(try_word(address(frame))?.load(Relaxed), frame).then(|| address(frame))
}

/// Adds a reference to a frame that some service still holds.
#[inline]
pub fn share_held(frame: Frame) -> Result<PhysAddr> {
    update(address(frame), |state| is_lendable(state, frame).then_some(state + 1))
}

/// Adds a reference to a frame that `unit` holds.
#[inline(always)]
pub fn share_held_by(frame: PhysAddr, unit: u8) -> Result<PhysAddr> {
    let held = holder_bits(unit) | kind_bits(Kind::Program);
    update(frame, |state| (state & (HOLDER | KIND) == held).then_some(state + 1))
}

/// Adds a reference to a mapped frame, if it has any.
#[inline]
pub fn share_counted(frame: PhysAddr) -> Result<PhysAddr> {
    update(frame, |state| (state & COUNT != 0).then_some(state + 1))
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
    for (number, word) in (records().first..).zip(records().words) {
        if word.load(Relaxed) & HOLDER == holder_bits(unit) {
            word.fetch_and(!(HOLDER | RECALLED), AcqRel);
            release(PhysAddr(number * PAGE));
        }
    }
}

pub fn counts() -> FrameCounts {
    free::counts()
}
