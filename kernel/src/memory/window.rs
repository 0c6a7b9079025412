//! The upper half: the kernel's image, devices, heap and stacks, the direct map, and the domains.
//!
//! All that is the kernel's on AArch64 lies in one window of 2 GiB, so that one watchpoint hides it.

use super::account::Payer;
use super::frames::{self, Kind};
use super::table::{self, span};
use super::{AddressSpace, Owner, PAGE, PhysAddr, READ_EXECUTE, READ_WRITE};
use crate::arch::{self, Entry};
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_abi::layout::{KERNEL_BASE, KERNEL_WINDOW};
use mortise_service::system::Permissions;
use mortise_service::{Error, Result};
use spin::Once;

const fn area(start_mib: u64, end_mib: u64) -> Range<u64> {
    KERNEL_WINDOW + (start_mib << 20)..KERNEL_WINDOW + (end_mib << 20)
}

const DEVICES: Range<u64> = area(16, 32);
pub const HEAP: Range<u64> = area(32, 256);
pub(super) const THREAD_STACKS: Range<u64> = area(256, 768);
pub(super) const STACK_ALIASES: Range<u64> = area(768, 1024);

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
