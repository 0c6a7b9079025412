//! The addresses of a heap, which are handed out in runs of steps and mapped only while needed.

use core::ops::Range;
use mortise_abi::layout::{HEAP_OFFSET, OBJECTS_OFFSET};

/// The unit in which an area is handed out. Each is aligned to its size.
pub const STEP_BYTES: usize = 16 << 10;

const WORDS: usize = (OBJECTS_OFFSET - HEAP_OFFSET) as usize / STEP_BYTES / 64;

/// Steps that are free stay mapped up to this fraction of the machine, so that a load which comes
/// and goes does not map and unmap each time.
const IDLE_DIVISOR: usize = 1024;

/// Where a heap is, and how it gets memory.
pub trait Backing {
    /// The same each time, and aligned to a step. No more is used than a unit's slot has for a heap.
    fn bounds(&self) -> Range<u64>;
    /// Maps all of `range` or none, and says which.
    fn map(&self, range: Range<u64>) -> bool;
    /// Undoes that.
    fn unmap(&self, range: Range<u64>);
    /// The machine's memory.
    fn machine_bytes(&self) -> usize;
}

/// A bit for each step.
struct Bits([u64; WORDS]);

impl Bits {
    /// The first step of `within` whose bit is `value`, or else its end.
    fn find(&self, value: bool, within: Range<usize>) -> usize {
        let (flip, mut at) = (if value { 0 } else { u64::MAX }, within.start);
        while at < within.end {
            match (self.0[at / 64] ^ flip) >> (at % 64) {
                0 => at = (at | 63) + 1,
                bits => return within.end.min(at + bits.trailing_zeros() as usize),
            }
        }
        within.end
    }

    /// The first run of steps of `within` whose bits are `value`. It is empty if there is none.
    fn run(&self, value: bool, within: Range<usize>) -> Range<usize> {
        let start = self.find(value, within.clone());
        start..self.find(!value, start..within.end)
    }

    fn set(&mut self, steps: Range<usize>, value: bool) {
        for at in steps {
            self.0[at / 64] = self.0[at / 64] & !(1 << (at % 64)) | u64::from(value) << (at % 64);
        }
    }
}

/// See the module.
pub struct Area {
    used: Bits,
    /// Those that are free, and still mapped.
    idle: Bits,
    idle_count: usize,
    /// Zero until it is first needed.
    most_idle: usize,
}

fn addresses(backing: &impl Backing, steps: &Range<usize>) -> Range<u64> {
    let address = |step| backing.bounds().start + (step * STEP_BYTES) as u64;
    address(steps.start)..address(steps.end)
}

impl Area {
    /// One with nothing mapped.
    pub const EMPTY: Self =
        Self { used: Bits([0; WORDS]), idle: Bits([0; WORDS]), idle_count: 0, most_idle: 0 };

    /// The address of the lowest free run of at least `bytes`, mapped.
    pub fn take(&mut self, bytes: usize, backing: &impl Backing) -> Option<u64> {
        let (bounds, count, mut start) = (backing.bounds(), bytes.div_ceil(STEP_BYTES), 0);
        let end = (WORDS * 64).min((bounds.end - bounds.start) as usize / STEP_BYTES);
        let steps = loop {
            start = self.used.find(false, start..end);
            let wanted = start..start.checked_add(count).filter(|&last| last <= end)?;
            start = self.used.find(true, wanted.clone());
            if start == wanted.end {
                break wanted;
            }
        };
        loop {
            let bare = self.idle.run(false, steps.clone());
            if bare.is_empty() {
                break;
            } else if !backing.map(addresses(backing, &bare)) {
                return None;
            }
            self.idle_count += bare.len();
            self.idle.set(bare, true);
        }
        self.idle.set(steps.clone(), false);
        self.used.set(steps.clone(), true);
        self.idle_count -= count;
        Some(addresses(backing, &steps).start)
    }

    /// Takes back the run that `bytes` at `address` touch, and says whether too much is now idle.
    pub fn give_back(&mut self, address: u64, bytes: usize, backing: &impl Backing) -> bool {
        let offset = (address - backing.bounds().start) as usize;
        let steps = offset / STEP_BYTES..(offset + bytes).div_ceil(STEP_BYTES);
        self.idle_count += steps.len();
        self.used.set(steps.clone(), false);
        self.idle.set(steps, true);
        if self.most_idle == 0 {
            self.most_idle = (backing.machine_bytes() / IDLE_DIVISOR).div_ceil(STEP_BYTES);
        }
        self.idle_count > self.most_idle
    }

    /// Unmaps what is idle, but for the lowest half of what may be.
    pub fn trim(&mut self, backing: &impl Backing) {
        let (mut kept, mut next) = (0, 0);
        while self.idle_count > self.most_idle / 2 {
            let mut run = self.idle.run(true, next..WORDS * 64);
            let spared = run.len().min(self.most_idle / 2 - kept);
            (run.start, kept, next) = (run.start + spared, kept + spared, run.end);
            if !run.is_empty() {
                backing.unmap(addresses(backing, &run));
                self.idle_count -= run.len();
                self.idle.set(run, false);
            }
        }
    }
}
