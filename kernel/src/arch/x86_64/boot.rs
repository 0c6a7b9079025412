//! Bringing up the machine and each of its cores.

use super::{acpi, apic, context, domain, entry, paging, pc, tables};
use crate::boot::{self, Ram};
use crate::cpu::{self, Core};
use crate::memory::PhysAddr;
use crate::report::refuse;
use core::arch::global_asm;
use core::arch::x86_64::__cpuid_count;
use core::sync::atomic::Ordering::Relaxed;
use mortise_abi::layout::{KERNEL_BASE, KERNEL_WINDOW};
use mortise_service::Result;
use x86_64::VirtAddr;
use x86_64::registers::control::{Cr4, Cr4Flags};
use x86_64::registers::model_specific::GsBase;

const LOAD_ADDRESS: u64 = KERNEL_BASE - KERNEL_WINDOW;
/// Where later cores start. RAM below 1 MiB is not used for anything else.
const TRAMPOLINE: PhysAddr = PhysAddr(0x8000);

global_asm!(include_str!("boot.s"), load = const LOAD_ADDRESS, window = const KERNEL_WINDOW, main = sym main, options(att_syntax));

unsafe extern "C" {
    safe static mortise_trampoline: [u8; 0];
    safe static mortise_trampoline_end: [u8; 0];
}

pub fn image_start() -> PhysAddr {
    PhysAddr(LOAD_ADDRESS)
}

extern "C" fn main(multiboot_info: u64) -> ! {
    let core = cpu::next_to_start();
    let address = core::ptr::from_ref(core) as u64;
    core.arch.this.store(address, Relaxed);
    GsBase::write(VirtAddr::new(address));
    tables::load(core);
    if multiboot_info == 0 {
        paging::load_root(paging::empty_root());
        boot::later_core(core);
    }
    pc::init_serial(boot::header().log_port);
    acpi::discover();
    let (basic, extended) = (__cpuid_count(1, 0), __cpuid_count(7, 0));
    let needed =
        [("SMEP", extended.ebx >> 7), ("SMAP", extended.ebx >> 20), ("x2APIC", basic.ecx >> 21)];
    if let Some((feature, _)) = needed.into_iter().find(|(_, bit)| bit & 1 == 0) {
        refuse(format_args!("this CPU lacks {feature}"));
    }
    boot::first_core(core, &memory_map(PhysAddr(multiboot_info)))
}

/// Reads the Multiboot memory map: records of a size, a base, a length and a type.
fn memory_map(info: PhysAddr) -> Ram {
    const USABLE: u32 = 1;
    let (length, start): (u32, u32) = (acpi::read(info + 44), acpi::read(info + 48));
    let next = |&record: &PhysAddr| Some(record + 4 + acpi::read::<u32>(record).into());
    core::iter::successors(Some(PhysAddr(start.into())), next)
        .take_while(|record| record.0 < u64::from(start) + u64::from(length))
        .filter(|&record| acpi::read::<u32>(record + 20) == USABLE)
        .map(|record| (acpi::read::<u64>(record + 4), acpi::read::<u64>(record + 12)))
        .map(|(base, bytes)| base.max(1 << 20)..(base + bytes).min(paging::direct_map_end().0))
        .collect()
}

/// Moves to the kernel's own page tables, and sets up the clock and the devices.
pub fn init_machine() -> Result<()> {
    tables::share_with_domains();
    paging::load_root(paging::empty_root());
    apic::init_machine(pc::date())?;
    pc::offer_console();
    let length = mortise_trampoline_end.as_ptr() as usize - mortise_trampoline.as_ptr() as usize;
    // SAFETY: the page is RAM that the allocator was not given.
    unsafe { TRAMPOLINE.direct::<u8>().copy_from(mortise_trampoline.as_ptr(), length) };
    Ok(())
}

pub fn init_core(_: &Core) {
    let mut protections = Cr4Flags::SUPERVISOR_MODE_EXECUTION_PROTECTION
        | Cr4Flags::SUPERVISOR_MODE_ACCESS_PREVENTION;
    protections
        .set(Cr4Flags::USER_MODE_INSTRUCTION_PREVENTION, __cpuid_count(7, 0).ecx >> 2 & 1 != 0);
    protections.set(Cr4Flags::PROTECTION_KEY_SUPERVISOR, domain::in_use());
    // SAFETY: the processor has these features, and the kernel's own rights leave it all its pages.
    unsafe { Cr4::update(|flags| *flags |= protections) };
    context::init_core();
    entry::init_core();
    apic::init_core();
}

pub fn core_count() -> usize {
    acpi::machine().cores
}

pub fn start_core(core: &Core) {
    apic::start(core, TRAMPOLINE);
}
