//! The upper half: the kernel's image, devices, heap and stacks, the direct map, and the domains.
//!
//! All that is the kernel's on AArch64 lies in one window of 2 GiB, so that one watchpoint hides it.

use super::account::Payer;
use super::frames::{self, Kind};
use super::table::{self, span};
use super::{AddressSpace, Owner, PAGE, PhysAddr, READ_EXECUTE, READ_WRITE};
use crate::arch::{self, Entry};
use crate::sync::SpinLock;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_abi::layout::{KERNEL_BASE, KERNEL_WINDOW, STACK_BYTES, STACK_SPACING};
use mortise_fallible::IdSet;
use mortise_service::system::Permissions;
use mortise_service::{Error, Result};
use spin::Once;

const fn area(start_mib: u64, end_mib: u64) -> Range<u64> {
    KERNEL_WINDOW + (start_mib << 20)..KERNEL_WINDOW + (end_mib << 20)
}

const DEVICES: Range<u64> = area(16, 32);
pub const HEAP: Range<u64> = area(32, 256);
/// One kernel stack for each thread.
pub static THREAD_STACKS: StackArea = StackArea::new(area(256, 768));
/// A second mapping of each process's stack, through which the kernel passes messages.
pub static STACK_ALIASES: StackArea = StackArea::new(area(768, 1024));

static SPACE: Once<AddressSpace> = Once::new();

unsafe extern "C" {
    safe static __code_end: [u8; 0];
    safe static __constants_end: [u8; 0];
    safe static __image_end: [u8; 0];
}

pub fn space() -> &'static AddressSpace {
    SPACE.wait()
}

/// Where an address of the kernel's image was loaded.
pub fn image_to_physical(address: u64) -> PhysAddr {
    arch::image_start() + (address - KERNEL_BASE)
}

pub fn image_end() -> u64 {
    __image_end.as_ptr() as u64
}

/// The addresses of the kernel's code.
pub fn code() -> Range<u64> {
    KERNEL_BASE..__code_end.as_ptr() as u64
}

/// Builds the tables that replace the boot code's.
pub fn init(ram: &[Range<u64>]) -> Result<()> {
    let top = frames::allocate(Kind::Table)?;
    let space = SPACE.call_once(|| AddressSpace::kernel(top));
    let constants_end = __constants_end.as_ptr() as u64;
    let parts = [
        (code(), READ_EXECUTE),
        (code().end..constants_end, Permissions::READ),
        (constants_end..image_end(), READ_WRITE),
    ];
    for (part, permissions) in parts {
        for address in part.step_by(PAGE as usize) {
            space.insert(
                address,
                Entry::page(image_to_physical(address), Owner::Kernel, permissions),
            )?;
        }
    }
    for range in ram {
        let end = range.end.min(arch::direct_map_end().0);
        for block in (range.start & !(span(1) - 1)..end).step_by(span(1) as usize).map(PhysAddr) {
            let address = block.direct::<u8>() as u64;
            let table = table::ensure(top, address, 1, Payer::System)?;
            table.slot(table::index(address, 1)).set(Entry::block(block));
        }
    }
    Ok(())
}

/// Reserves `bytes` of addresses, a whole number of pages, for good.
pub fn reserve(bytes: u64) -> Result<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(DEVICES.start);
    let advance = |next: u64| next.checked_add(bytes).filter(|&end| end <= DEVICES.end);
    NEXT.try_update(Relaxed, Relaxed, advance).map_err(|_| Error::NOMEM)
}

/// Maps `bytes` of a device's registers for good, and returns their address.
pub fn map_registers(registers: PhysAddr, bytes: u64) -> Result<u64> {
    let bytes = (registers.0 % PAGE + bytes).next_multiple_of(PAGE);
    let start = reserve(bytes)?;
    for offset in (0..bytes).step_by(PAGE as usize) {
        space().insert(
            start + offset,
            Entry::page(registers.page() + offset, Owner::Device, READ_WRITE),
        )?;
    }
    Ok(start + registers.0 % PAGE)
}

/// Maps the page of registers around `registers`, and returns their address.
pub fn map_device(registers: PhysAddr) -> Result<u64> {
    map_registers(registers, 1)
}

/// Room for stacks, each with unmapped addresses below it.
pub struct StackArea {
    start: u64,
    slots: SpinLock<IdSet>,
}

/// A stack's place in a [`StackArea`]. Dropping it unmaps whatever is there.
pub struct StackSlot {
    area: &'static StackArea,
    index: usize,
}

impl StackArea {
    const fn new(area: Range<u64>) -> Self {
        let slots = IdSet::new(((area.end - area.start) / STACK_SPACING) as usize);
        Self { start: area.start, slots: SpinLock::new(slots) }
    }

    pub fn take(&'static self) -> Result<StackSlot> {
        Ok(StackSlot { area: self, index: self.slots.lock().take()? })
    }

    pub fn in_use(&self) -> usize {
        self.slots.lock().count()
    }
}

/// The addresses of stack `index` of an area that begins at `start`.
pub fn stack_range(start: u64, index: usize) -> Range<u64> {
    let top = start + (index as u64 + 1) * STACK_SPACING;
    top - STACK_BYTES..top
}

impl StackSlot {
    pub fn index(&self) -> usize {
        self.index
    }

    pub fn range(&self) -> Range<u64> {
        stack_range(self.area.start, self.index)
    }
}

impl Drop for StackSlot {
    fn drop(&mut self) {
        let flush = |range| {
            if core::ptr::eq(self.area, &THREAD_STACKS) {
                arch::flush_thread_stack(range)
            } else {
                arch::flush_kernel()
            }
        };
        space().unmap_flushing(self.range(), flush).expect("the kernel's space is never emptied");
        self.area.slots.lock().give_back(self.index);
    }
}
