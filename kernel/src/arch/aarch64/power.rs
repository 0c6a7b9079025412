//! Starting cores and stopping the machine: by PSCI, or by a spin table and a watchdog.

use super::bcm2711::{self, Block};
use crate::memory::PhysAddr;
use crate::report::refuse;
use aarch64_cpu::registers::{MPIDR_EL1, Readable};
use core::arch::asm;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_abi::layout::MAX_CORES;
use mortise_device_tree::{Node, Tree};
use mortise_service::programs::Shutdown;
use smccc::{Hvc, Smc, psci};
use spin::Once;

const AFFINITY: u64 = 0xff_00ff_ffff;

/// The instruction that calls the firmware.
#[derive(Clone, Copy)]
enum Conduit {
    Smc,
    Hvc,
}

#[derive(Clone, Copy)]
struct Processor {
    affinity: u64,
    /// The word that it watches for an address to start at, if it is in a spin table.
    release: Option<PhysAddr>,
}

/// Those that wait to be started.
static PROCESSORS: Once<[Option<Processor>; MAX_CORES - 1]> = Once::new();
static CONDUIT: Once<Conduit> = Once::new();
/// Where a BCM2711's power manager is mapped, or zero.
static WATCHDOG: AtomicU64 = AtomicU64::new(0);

macro_rules! firmware {
    ($call:ident($($argument:expr),*)) => {
        match CONDUIT.get() {
            Some(Conduit::Smc) => psci::$call::<Smc>($($argument),*),
            Some(Conduit::Hvc) => psci::$call::<Hvc>($($argument),*),
            None => Err(psci::Error::NotSupported),
        }
    };
}

pub fn discover(tree: Tree<'_>) {
    if let Some(psci) = tree.top("psci") {
        CONDUIT.call_once(|| if psci.lists("method", "smc") { Conduit::Smc } else { Conduit::Hvc });
    }
    let describe = |node: Node<'_>| {
        let release = node.number("cpu-release-addr").map(PhysAddr);
        let release = release.filter(|_| node.lists("enable-method", "spin-table"));
        Some(Processor { affinity: node.number("reg")?, release })
    };
    let all = tree.of_type("cpu").filter_map(describe);
    let mut others = all.filter(|processor| processor.affinity != MPIDR_EL1.get() & AFFINITY);
    PROCESSORS.call_once(|| core::array::from_fn(|_| others.next()));
}

/// # Safety
///
/// A BCM2711's power manager is mapped at `address`, until this is called again.
pub unsafe fn set_watchdog(address: u64) {
    WATCHDOG.store(address, Relaxed);
}

pub fn core_count() -> usize {
    1 + PROCESSORS.wait().iter().flatten().count()
}

pub fn power_on(core: usize, entry: u64) {
    let Processor { affinity, release } = PROCESSORS.wait()[core - 1].expect("it was counted");
    match release {
        // SAFETY: the firmware keeps the word for this, in the block of the direct map where RAM
        // starts. The core reads it with its caches off, so it is cleaned out to memory.
        Some(word) if word < super::direct_map_end() => unsafe {
            asm!(
                "str {entry}, [{word}]", "dc civac, {word}", "dsb sy", "sev",
                entry = in(reg) entry, word = in(reg) word.direct::<u64>(), options(nostack, preserves_flags),
            );
        },
        _ => firmware!(cpu_on(affinity, entry, 0)).unwrap_or_else(|error| {
            refuse(format_args!("the firmware did not start core {core}: {error}"))
        }),
    }
}

pub fn shut_down(how: Shutdown) -> ! {
    let _ = match how {
        Shutdown::PowerOff => firmware!(system_off()),
        Shutdown::Reboot => firmware!(system_reset()),
    };
    if let address @ 1.. = WATCHDOG.load(Relaxed) {
        // SAFETY: `set_watchdog` was given its mapping.
        let power = unsafe { Block::new(address) };
        match how {
            Shutdown::PowerOff => bcm2711::power_off(power),
            Shutdown::Reboot => bcm2711::reset(power),
        }
    }
    super::halt()
}
