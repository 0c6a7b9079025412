//! The descriptor tables and the entry stacks.
//!
//! The processor delivers an interrupt under the rights of whatever it interrupts. So these are
//! the only pages of the kernel that a domain can reach: the tables to read, the stacks to write.

use super::domain::{ENTRY_STACKS_KEY, TABLES_KEY};
use super::entry;
use crate::cpu::Core;
use crate::memory::{PAGE, table, window};
use core::sync::atomic::Ordering::Relaxed;
use mortise_abi::layout::MAX_CORES;
use x86_64::VirtAddr;
use x86_64::instructions::segmentation::{DS, ES, SS, Segment};
use x86_64::instructions::tables::{lgdt, lidt, load_tss};
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::{Descriptor, DescriptorFlags, SegmentSelector};
use x86_64::structures::tss::TaskStateSegment;

// Programs can see their selectors, so these are Linux's.
pub const KERNEL_CODE: u16 = 0x10;
const KERNEL_DATA: u16 = 0x18;
pub const USER_DATA: u16 = 0x2b;
pub const USER_CODE: u16 = 0x33;
const FIRST_TASK_SLOT: usize = 8;

const BREAKPOINT: usize = 3;

#[repr(C, align(4096))]
struct Tables {
    interrupts: [u128; entry::VECTORS],
    segments: [u64; FIRST_TASK_SLOT + 2 * MAX_CORES],
    tasks: [TaskStateSegment; MAX_CORES],
}

/// Large enough to report a fatal fault on.
#[repr(C, align(4096))]
struct EntryStack([u8; 8192]);

static mut TABLES: Tables = Tables {
    interrupts: [0; entry::VECTORS],
    segments: [0; FIRST_TASK_SLOT + 2 * MAX_CORES],
    tasks: [TaskStateSegment::new(); MAX_CORES],
};
static mut ENTRY_STACKS: [EntryStack; MAX_CORES] = [const { EntryStack([0; 8192]) }; MAX_CORES];

/// An interrupt gate that uses the first stack of the task's table.
fn gate(vector: usize) -> u128 {
    let handler = u128::from(entry::stub(vector));
    let access: u128 = if vector == BREAKPOINT { 0xee } else { 0x8e };
    handler & 0xffff | u128::from(KERNEL_CODE) << 16 | 1 << 32 | access << 40 | handler >> 16 << 48
}

fn pointer<T>(table: *const T) -> DescriptorTablePointer {
    DescriptorTablePointer { limit: size_of::<T>() as u16 - 1, base: VirtAddr::from_ptr(table) }
}

pub fn load(core: &Core) {
    let (tables, slot) = (&raw mut TABLES, FIRST_TASK_SLOT + 2 * core.index);
    // SAFETY: cores start one at a time. The first fills in what they share, and each its own task.
    unsafe {
        if core.index == 0 {
            (*tables).interrupts = core::array::from_fn(gate);
            for (selector, flags) in [
                (KERNEL_CODE, DescriptorFlags::KERNEL_CODE64),
                (KERNEL_DATA, DescriptorFlags::KERNEL_DATA),
                (USER_DATA, DescriptorFlags::USER_DATA),
                (USER_CODE, DescriptorFlags::USER_CODE64),
            ] {
                (*tables).segments[usize::from(selector) / 8] = flags.bits();
            }
        }
        let top = VirtAddr::from_ptr((&raw const ENTRY_STACKS[core.index]).add(1));
        core.arch.entry_top.store(top.as_u64(), Relaxed);
        let task = &raw mut (*tables).tasks[core.index];
        (*task).interrupt_stack_table = [top; 7];
        if let Descriptor::SystemSegment(low, high) = Descriptor::tss_segment_unchecked(task) {
            ((*tables).segments[slot], (*tables).segments[slot + 1]) = (low, high);
        }
        lgdt(&pointer(&raw const (*tables).segments));
        lidt(&pointer(&raw const (*tables).interrupts));
        load_tss(SegmentSelector(slot as u16 * 8));
        SS::set_reg(SegmentSelector(KERNEL_DATA));
        DS::set_reg(SegmentSelector::NULL);
        ES::set_reg(SegmentSelector::NULL);
    }
}

/// Gives the tables and the stacks their keys, before the kernel's page tables are first loaded.
pub fn share_with_domains() {
    fn set_key<T>(object: *const T, key: u8) {
        for page in (object as u64..object as u64 + size_of::<T>() as u64).step_by(PAGE as usize) {
            let slot =
                table::find(window::space().root().table(), page).expect("the image is mapped");
            slot.set(slot.get().with_key(key));
        }
    }
    set_key(&raw const TABLES, TABLES_KEY);
    set_key(&raw const ENTRY_STACKS, ENTRY_STACKS_KEY);
}
