//! Where the parts of a new program go. The ranges are those of Linux on x86_64, which sanitizers
//! and some runtimes count on.

use crate::memory::PAGE;
use crate::task::Task;
use linux_raw_sys::general::{S_ISGID, S_ISUID};
use mortise_interfaces::files::Metadata;
use mortise_service::system::Space;
use zerocopy::IntoBytes;

/// The flag of a personality that asks for the same addresses in every run.
pub const ADDR_NO_RANDOMIZE: u32 = 0x4_0000;

/// The lowest place of a position-independent program.
const PROGRAM_BASE: u64 = 0x5555_5555_4000;
/// The highest end of mappings. It leaves the stack at least 48 GiB.
const MAPPINGS_TOP: u64 = 0x7ff0_0000_0000;

/// How far chance may move each part.
const PROGRAM_SPREAD_BYTES: u64 = 1 << 40;
const MAPPINGS_SPREAD_BYTES: u64 = 1 << 40;
const STACK_SPREAD_BYTES: u64 = 16 << 30;
const HEAP_SPREAD_BYTES: u64 = 32 << 20;

/// Addresses and distances, in whole pages.
#[derive(Clone, Copy)]
pub struct Plan {
    /// Where a position-independent program starts, unless it needs a coarser alignment.
    pub program: u64,
    /// From the end of the program to the heap.
    pub heap_gap_bytes: u64,
    /// The interpreter, the vDSO and later mappings go downwards from here.
    pub mappings_top: u64,
    pub stack_top: u64,
}

impl Plan {
    /// One that cannot be guessed, unless the task has asked for the same every time and the
    /// `program` has no set-id bit.
    pub fn new(task: &Task, program: &Metadata) -> Self {
        let is_set_id = u32::from(program.mode) & (S_ISUID | S_ISGID) != 0;
        let mut draws = [0; 4];
        if task.personality & ADDR_NO_RANDOMIZE == 0 || is_set_id {
            task.shim.random_bytes(&task.cx, draws.as_mut_bytes());
        }
        Self::from_draws(draws)
    }

    fn from_draws([program, heap, mappings, stack]: [u64; 4]) -> Self {
        let within = |draw, spread_bytes| draw % spread_bytes / PAGE * PAGE;
        Self {
            program: PROGRAM_BASE + within(program, PROGRAM_SPREAD_BYTES),
            heap_gap_bytes: within(heap, HEAP_SPREAD_BYTES),
            mappings_top: MAPPINGS_TOP - within(mappings, MAPPINGS_SPREAD_BYTES),
            stack_top: Space::END - within(stack, STACK_SPREAD_BYTES),
        }
    }
}
