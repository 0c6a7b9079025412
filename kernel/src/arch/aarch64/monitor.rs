//! The secure monitor at EL2, from the kernel's side.
//!
//! The kernel builds a second stage of translation that maps all memory to itself. In it the code of
//! the kernel and of domains is read-only, as are these tables, and nothing else is executable at
//! EL1. Each core hands the tables to `monitor.s` before it runs a domain. From then on EL1 can
//! change neither them nor how its own addresses are translated, but to switch the lower half.

use crate::log::log;
use crate::memory::account::Payer;
use crate::memory::table::{self, Table, span};
use crate::memory::{PAGE, PhysAddr, window};
use aarch64_cpu::registers::{ID_AA64MMFR1_EL1, Readable};
use core::arch::{asm, global_asm};
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};
use mortise_service::Result;
use mortise_service::system::Permissions;

use super::Entry;

/// The exception class under which the monitor reports a refusal. The architecture leaves it unused.
pub const REFUSED: u64 = 0x3f;
const HYPERVISOR_CALL: u64 = 0x16;
const SECURE_CALL: u64 = 0x17;
const REGISTER_ACCESS: u64 = 0x18;
const INSTRUCTION_ABORT: u64 = 0x20;

global_asm!(
    include_str!("monitor.s"),
    refused = const REFUSED,
    hypervisor_call = const HYPERVISOR_CALL,
    secure_call = const SECURE_CALL,
    // PSCI's SYSTEM_OFF. SYSTEM_RESET is the next.
    system_off = const 0x8400_0008_u32,
    // The syndrome of `msr ttbr0_el1, x0`.
    space_switch = const REGISTER_ACCESS << 26 | 1 << 25 | 3 << 20 | 2 << 10,
    // 39 bits of address from one top table, of pages of 4 KiB; cached and shared walks.
    translation_control = const 1_u32 << 31 | 2 << 16 | 3 << 12 | 1 << 10 | 1 << 8 | 1 << 6 | 25,
    // EL1 is AArch64; trap its writes to memory controls, and `smc`; no discarding of dirty lines
    // by set and way; the second stage is on.
    traps = const 1_u32 << 31 | 1 << 26 | 1 << 19 | 1 << 1 | 1,
);

/// The level of the top table, whose entries are gigabytes.
const TOP: u32 = 2;

const VALID: u64 = 1;
const NOT_BLOCK: u64 = 1 << 1;
/// Readable, and of a type that leaves the choice to the first stage.
const MEMORY: u64 = VALID | 0xf << 2 | 1 << 6 | 7 << 8;
const WRITABLE: u64 = 1 << 7;
const EXECUTABLE_AT_EL0: u64 = 0b01 << 53;
const NOT_EXECUTABLE: u64 = 0b10 << 53;
const EXECUTABLE_AT_EL1: u64 = 0b11 << 53;
const ORDINARY: u64 = MEMORY | WRITABLE | EXECUTABLE_AT_EL0;

static WAS_AT_EL2: AtomicBool = AtomicBool::new(false);
/// The top table, or zero if the board has no monitor.
static TABLES: AtomicU64 = AtomicU64::new(0);

/// Notes the level at which the first core was entered.
pub fn entered_at(level: u64) {
    WAS_AT_EL2.store(level == 2, Relaxed);
}

/// What the machine lacks for a monitor.
pub fn missing_feature() -> Option<&'static str> {
    if !WAS_AT_EL2.load(Relaxed) {
        return Some("a loader that enters the kernel at EL2");
    }
    (ID_AA64MMFR1_EL1.get() >> 28 & 0xf == 0).then_some("FEAT_XNX")
}

/// A table of `level` that maps ordinary memory from `start` on.
fn ordinary_table(start: PhysAddr, level: u32) -> Result<Table> {
    let table = Table::new(Payer::System)?;
    let kind = if level == 0 { NOT_BLOCK } else { 0 };
    for (index, slot) in (0..).zip(table.open(0..table::ENTRIES)) {
        slot.set(Entry((start.0 + index * span(level)) | ORDINARY | kind));
    }
    Ok(table)
}

/// Makes the page `frame` read-only, with `execution`.
fn protect(top: Table, frame: PhysAddr, execution: u64) -> Result<()> {
    let mut table = top;
    for level in (1..=TOP).rev() {
        let slot = table.slot(table::index(frame.0, level));
        if slot.get().next_table().is_none() {
            let finer = ordinary_table(slot.get().address(), level - 1)?;
            slot.set(Entry::table(finer.0));
            protect(top, finer.0, NOT_EXECUTABLE)?;
        }
        table = Table(slot.get().address());
    }
    table.slot(table::index(frame.0, 0)).set(Entry(frame.0 | MEMORY | NOT_BLOCK | execution));
    Ok(())
}

/// Builds the tables. `code` is all that may run at EL1, and is mapped for good.
pub fn prepare(code: impl Iterator<Item = Range<u64>>) -> Result<()> {
    let top = ordinary_table(PhysAddr(0), TOP)?;
    protect(top, top.0, NOT_EXECUTABLE)?;
    for address in code.flat_map(|range| range.step_by(PAGE as usize)) {
        let frame = window::space().translate(address, Permissions::EXECUTE);
        protect(top, frame.expect("the code is loaded"), EXECUTABLE_AT_EL1)?;
    }
    TABLES.store(top.0.0, Relaxed);
    Ok(())
}

/// Puts the caller's core under the monitor, if the board has one. It can start no core afterwards.
pub fn seal_core() {
    if let top @ 1.. = TABLES.load(Relaxed) {
        // SAFETY: the tables map every address to itself, and forbid nothing that the kernel does.
        unsafe { asm!("dsb ish", "hvc #0", in("x0") top, options(nostack, preserves_flags)) }
    }
}

/// Logs a refusal. `class` is that of the exception which took the core to the monitor.
#[cold]
pub fn report(class: u64) {
    let what = match class {
        REGISTER_ACCESS => "a write to a control register",
        HYPERVISOR_CALL | SECURE_CALL => "a call to the firmware",
        INSTRUCTION_ABORT => "to run what is not approved code",
        _ => "an access to protected memory",
    };
    log!("the monitor refused {what}");
}
