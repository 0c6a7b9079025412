//! Passing between the monitor and the kernel. `door.s` is the monitor's side.
//!
//! A core that the monitor sends takes one of a few small stacks. From there it can [`visit`] the
//! kernel, which one core does at a time, until the kernel has it [`leave`].

use super::calls;
use crate::arch::{self, Context, Entry};
use crate::cpu::Core;
use crate::memory::{AddressSpace, Owner, READ_EXECUTE, window};
use crate::thread::Role;
use core::arch::{asm, global_asm};
use core::cell::UnsafeCell;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use mortise_abi::layout::MAX_CORES;
use mortise_secure::Words;
use mortise_service::Result;
use spin::Once;

/// A stack's size, as a power of two.
const STACK_ORDER: u32 = 12;

/// What a core that has just been turned on needs in its registers, in the order of `door.s`.
#[repr(C, align(64))]
struct Settings([AtomicU64; 7]);

static SETTINGS: Settings = Settings([const { AtomicU64::new(0) }; 7]);
/// Whether a core is visiting. The one that boots is.
static OCCUPIED: AtomicBool = AtomicBool::new(true);
static CLOSED: AtomicBool = AtomicBool::new(false);
static DOOR: Once<Door> = Once::new();

global_asm!(
    include_str!("door.s"),
    stacks = const MAX_CORES,
    stack_order = const STACK_ORDER,
    settings = sym SETTINGS,
    arrive = sym arrive,
);

unsafe extern "C" {
    safe static mortise_monitor_vectors: [u8; 0];
    safe static mortise_door_stacks: [u8; 0];
}

struct Door {
    /// The monitor knows the vectors by one address, whether the MMU is on or off. This space,
    /// which every core has loaded while it is outside the kernel, maps their page to itself.
    space: AddressSpace,
    kernel: UnsafeCell<Context>,
    visitor: UnsafeCell<Context>,
}

// SAFETY: only the core that has set `OCCUPIED` uses the contexts.
unsafe impl Sync for Door {}

macro_rules! read {
    ($register:literal) => {{
        let value: u64;
        // SAFETY: reading these registers has no effect.
        unsafe { asm!(concat!("mrs {}, ", $register), out(reg) value, options(nostack, preserves_flags)) };
        value
    }};
}

fn vectors() -> u64 {
    window::image_to_physical(mortise_monitor_vectors.as_ptr() as u64).0
}

/// Writes `range` back to memory, for a core whose caches are off.
pub fn clean(range: Range<u64>) {
    for line in range.step_by(4 << (read!("ctr_el0") >> 16 & 0xf)) {
        // SAFETY: cleaning loses nothing, and callers pass what is mapped.
        unsafe { asm!("dc cvac, {}", in(reg) line, options(nostack, preserves_flags)) };
    }
    aarch64_cpu::asm::barrier::dsb(aarch64_cpu::asm::barrier::SY);
}

/// Has the next [`leave`] tell the monitor that the secure world is ready.
pub fn open(core: &Core) -> Result<()> {
    let (space, page) = (AddressSpace::new()?, crate::memory::PhysAddr(vectors()).page());
    space.insert(page.0, Entry::page(page, Owner::Kernel, READ_EXECUTE))?;
    let values = [
        read!("mair_el1"),
        read!("tcr_el1"),
        space.root().bits(),
        read!("ttbr1_el1"),
        read!("vbar_el1"),
        core::ptr::from_ref(core) as u64,
        read!("sctlr_el1"),
    ];
    SETTINGS.0.iter().zip(values).for_each(|(setting, value)| setting.store(value, Relaxed));
    let settings = &raw const SETTINGS as u64;
    clean(settings..settings + size_of::<Settings>() as u64);

    // No other core comes before the announcement, so the first stack is free.
    let stack = mortise_door_stacks.as_ptr() as u64;
    let context = || Context::new(stack..stack + (1 << STACK_ORDER), announce, Role::System).into();
    DOOR.call_once(|| Door { space, kernel: context(), visitor: context() });
    Ok(())
}

extern "C" fn announce() -> ! {
    OCCUPIED.store(false, Release);
    end_boot(vectors())
}

/// Lets the monitor go on to the normal world. Without `vectors`, it will not come back.
fn end_boot(vectors: u64) -> ! {
    const ENTRY_DONE: u64 = 0xbe00_0000;
    // SAFETY: the monitor comes back only through the vectors.
    unsafe { asm!("smc #0", in("x0") ENTRY_DONE, in("x1") vectors, options(noreturn)) }
}

extern "C" fn arrive(words: &mut [u32; 4]) {
    let Words(a, b, c, d) = calls::serve(Words(words[0], words[1], words[2], words[3]));
    *words = [a, b, c, d];
}

/// Whether the normal world has an interrupt waiting on this core.
pub fn is_wanted_back() -> bool {
    const IRQ: u64 = 1 << 7;
    read!("isr_el1") & IRQ != 0
}

/// Runs the kernel until it leaves, unless another core is doing that.
pub fn visit() {
    if OCCUPIED.load(Relaxed) || OCCUPIED.swap(true, Acquire) {
        return arch::pause();
    }
    // The monitor does not switch the register that lets user mode read the counter.
    let (door, timer_access) = (DOOR.wait(), read!("cntkctl_el1"));
    // SAFETY: interrupts are masked, and this core has set `OCCUPIED`.
    unsafe {
        asm!("msr cntkctl_el1, {}", in(reg) super::super::context::USER_COUNTER, options(nostack));
        arch::switch(arch::core(), door.visitor.get(), door.kernel.get());
        asm!("msr cntkctl_el1, {}", in(reg) timer_access, options(nostack));
    }
    OCCUPIED.store(false, Release);
}

/// Stops the kernel until the next visit, which may be by another core. Interrupts are masked, and
/// no lock is held. During boot nobody wants the core, and this returns at once.
pub fn leave() {
    let Some(door) = DOOR.get() else { return };
    arch::core().load(door.space.root());
    // SAFETY: interrupts are masked, and the kernel runs only on the core that has set `OCCUPIED`.
    unsafe { arch::switch(arch::core(), door.kernel.get(), door.visitor.get()) };
}

pub fn is_closed() -> bool {
    CLOSED.load(Relaxed)
}

/// Ends the secure world. The machine is the normal world's, which carries on without it.
pub fn stop() -> ! {
    CLOSED.store(true, Relaxed);
    if !DOOR.is_completed() {
        end_boot(0);
    }
    loop {
        leave();
    }
}
