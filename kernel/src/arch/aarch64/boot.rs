//! Bringing up the machine and each of its cores.

use super::{board, branches, context, domain, entry, gic, monitor, paging, power, secure};
use crate::boot;
use crate::cpu::{self, Core};
use crate::memory::{PhysAddr, window};
use crate::report::refuse;
use aarch64_cpu::registers::{ID_AA64MMFR0_EL1, Readable, TPIDR_EL1, Writeable};
use core::arch::global_asm;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_service::Result;

global_asm!(include_str!("boot.s"), main = sym main);

unsafe extern "C" {
    safe static mortise_any_core: [u8; 0];
    safe static mortise_replace_upper_half: [u8; 0];
}

static IMAGE_START: AtomicU64 = AtomicU64::new(0);

pub fn image_start() -> PhysAddr {
    PhysAddr(IMAGE_START.load(Relaxed))
}

extern "C" fn main(device_tree: u64, image_start: u64, level: u64) -> ! {
    let core = cpu::next_to_start();
    TPIDR_EL1.set(core::ptr::from_ref(core) as u64);
    entry::init_core();
    if device_tree == 0 && !secure::is_here() {
        leave_boot_tables();
        boot::later_core(core);
    }
    IMAGE_START.store(image_start, Relaxed);
    monitor::entered_at(level);
    paging::set_direct_map(PhysAddr(image_start));
    let discover = || board::discover(PhysAddr(device_tree), boot::header().log_port);
    let ram = secure::layout().map_or_else(discover, secure::ram);
    if !ID_AA64MMFR0_EL1.matches_all(ID_AA64MMFR0_EL1::ASIDBits::Bits_16) {
        refuse(format_args!("this CPU lacks 16-bit ASIDs"));
    }
    boot::first_core(core, &ram)
}

fn physical(code: &[u8; 0]) -> u64 {
    window::image_to_physical(code.as_ptr() as u64).0
}

fn leave_boot_tables() {
    // SAFETY: the boot tables map the routine at its physical address too, and the new ones map
    // the image, with this stack, where the old ones did.
    unsafe {
        let replace =
            core::mem::transmute::<u64, extern "C" fn(u64)>(physical(&mortise_replace_upper_half));
        replace(window::space().root().bits());
    }
    paging::drop_lower_half();
}

/// Moves to the kernel's own page tables, and sets up the clock and the devices.
pub fn init_machine() -> Result<()> {
    paging::init_machine()?;
    if let Some(layout) = secure::layout() {
        leave_boot_tables();
        return secure::init_machine(layout);
    }
    let devices = board::map_devices()?;
    leave_boot_tables();
    board::start_devices(devices);
    Ok(())
}

pub fn init_core(core: &Core) {
    context::init_core();
    domain::init_core();
    branches::init_core();
    if secure::is_here() { secure::init_core() } else { gic::init_core(core) }
}

pub fn start_core(core: &Core) {
    power::power_on(core.index, physical(&mortise_any_core));
}
