//! Arm's secure world, as the BL32 of Trusted Firmware-A's OP-TEE dispatcher.
//!
//! Here the kernel owns no core, timer or interrupt. It has one [`Core`](crate::cpu::Core), which
//! runs on whichever real core has called, and stops wherever it is when that core is wanted back:
//! at an interrupt, which is always the normal world's, or when it is idle. To the scheduler,
//! carrying on again is a tick. `door` passes between the worlds, and `calls` has the threads that
//! take calls to the monitor service.
//!
//! Whether this is the secure world is a constant of the link, so other boards pay nothing for it.

mod calls;
mod door;

use super::{Entry, flush_kernel};
use crate::boot::Ram;
use crate::memory::account::Payer;
use crate::memory::{Owner, PAGE, PhysAddr, READ_WRITE, table, window};
use crate::thread::scheduler::{self, Interrupted};
use crate::trap::Interrupt;
use crate::{clock, device};
use aarch64_cpu::registers::{CNTFRQ_EL0, CPACR_EL1, Readable, Writeable};
use arm_pl011_uart::{Uart, UniqueMmioPointer};
use core::ptr::NonNull;
use core::time::Duration;
use mortise_abi::call::{Descriptor, origin, usage};
use mortise_secure::Layout;
use mortise_service::glue::Received;
use mortise_service::system::Aperture;
use mortise_service::{Result, Sink, Source};
use spin::Once;

pub use door::stop;

/// Where the log's PL011 is mapped.
static LOG: Once<u64> = Once::new();

unsafe extern "Rust" {
    /// `entry!` defines it.
    safe static MORTISE_SECURE_WORLD: Option<Layout>;
}

#[inline(always)]
pub fn layout() -> Option<&'static Layout> {
    MORTISE_SECURE_WORLD.as_ref()
}

#[inline(always)]
pub fn is_here() -> bool {
    layout().is_some()
}

pub fn ram(Layout { memory, .. }: &Layout) -> Ram {
    core::iter::once(memory.address..memory.address + memory.bytes).collect()
}

/// Opens the log, starts the clock and gives drivers their registers, on the kernel's own tables.
pub fn init_machine(layout: &Layout) -> Result<()> {
    LOG.try_call_once(|| window::map_device(PhysAddr(layout.log)))?;
    clock::init(CNTFRQ_EL0.get(), Duration::ZERO);
    layout.devices.iter().try_for_each(|&(unit, registers)| device::assign(unit, registers))
}

fn log_port() -> Option<Uart<'static>> {
    let registers = NonNull::new(*LOG.get()? as *mut _)?;
    // SAFETY: the manifest says that it is a PL011, and the kernel's log has a lock.
    Some(Uart::new(unsafe { UniqueMmioPointer::new(registers) }))
}

pub fn log_byte(byte: u8) {
    if let Some(mut port) = log_port() {
        while port.is_tx_fifo_full() {}
        port.write_word(byte);
    }
}

pub fn init_core() {
    // The monitor does not switch FP registers, so they stay the normal world's. Trapping every
    // use keeps them both intact and unread.
    CPACR_EL1.set(0);
}

/// Gives the core back for the normal world's interrupt, and returns when there is one again.
#[cold]
pub fn interrupt() -> Interrupt {
    door::leave();
    calls::wake_threads();
    Interrupt::Timer
}

/// The first time, every service has started.
#[cold]
pub fn idle() {
    calls::start_once();
    pause();
}

fn pause() {
    interrupt();
    scheduler::tick(Interrupted::System);
}

/// Some of the normal world's RAM, which the kernel only ever lends.
struct Window {
    address: u64,
    bytes: u64,
}

impl Window {
    fn new(Aperture { address: start, bytes }: Aperture) -> Result<Self> {
        const NON_SECURE: u64 = 1 << 5;
        let window = Self { address: window::reserve(bytes)?, bytes };
        for (page, frame) in window.pages().zip((start..).step_by(PAGE as usize)) {
            let Entry(bits) = Entry::page(PhysAddr(frame), Owner::Kernel, READ_WRITE);
            let slot = table::ensure_slot(window::space().root().table(), page, Payer::System)?;
            slot.publish(Entry(bits | NON_SECURE));
        }
        Ok(window)
    }

    fn pages(&self) -> impl Iterator<Item = u64> + use<> {
        (self.address..self.address + self.bytes).step_by(PAGE as usize)
    }

    fn lend(&self) -> (Source<'_>, Sink<'_>) {
        let whole = |usage| Descriptor {
            usage,
            origin: origin::OWN,
            address: self.address,
            length: self.bytes,
        };
        // SAFETY: it is mapped while the window lasts, and copies assume nothing of its bytes.
        unsafe { (Source::receive(whole(usage::READ)), Sink::receive(whole(usage::WRITE))) }
    }
}

impl Drop for Window {
    /// The normal world starts with its caches off, so what was written goes to memory.
    fn drop(&mut self) {
        door::clean(self.address..self.address + self.bytes);
        let slots =
            self.pages().filter_map(|page| table::find(window::space().root().table(), page));
        slots.for_each(|slot| _ = slot.take());
        flush_kernel();
    }
}
