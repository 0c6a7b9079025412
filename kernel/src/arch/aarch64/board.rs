//! What the device tree says of the machine, and its serial ports, real-time clock and power.

use super::gic::{self, Line};
use crate::boot::Ram;
use crate::device::{self, Registers};
use crate::memory::{PAGE, PhysAddr, window};
use crate::report::refuse;
use crate::sync::SpinLock;
use aarch64_cpu::registers::{MPIDR_EL1, Readable};
use arm_pl011_uart::{DataBits, LineConfig, Parity, StopBits, Uart, UniqueMmioPointer};
use core::ptr::NonNull;
use core::time::Duration;
use fdt::Fdt;
use fdt::node::FdtNode;
use mortise_abi::layout::MAX_CORES;
use mortise_service::Result;
use mortise_service::programs::Shutdown;
use mortise_service::system::{Aperture, PciHost, SerialKind};
use smccc::{Hvc, Smc, psci};
use spin::Once;

const AFFINITY: u64 = 0xff_00ff_ffff;

struct Board {
    /// The first is the core that booted.
    affinities: [u64; MAX_CORES],
    cores: usize,
    console: PhysAddr,
    console_line: Line,
    log: PhysAddr,
    gic: [PhysAddr; 2],
    clock: PhysAddr,
    seed: Option<[u8; 32]>,
    pci: Option<PciHost>,
    /// The GIC's frame for messages.
    doorbell: Option<PhysAddr>,
}

/// The devices' registers in the kernel's half.
pub struct Mapped {
    console: u64,
    log: u64,
    gic: [u64; 2],
    clock: u64,
    doorbell: Option<u64>,
}

static BOARD: Once<Board> = Once::new();
/// Whether the firmware is called by `smc`, and not `hvc`.
static SECURE_FIRMWARE: Once<bool> = Once::new();
/// The log's port, and whether it is the console too, whose lines need a carriage return.
static LOG: SpinLock<Option<(Uart<'static>, bool)>> = SpinLock::new(None);

macro_rules! firmware {
    ($call:ident($($argument:expr),*)) => {
        if SECURE_FIRMWARE.get() == Some(&true) { psci::$call::<Smc>($($argument),*) } else { psci::$call::<Hvc>($($argument),*) }
    };
}

/// `registers` is a PL011, which the kernel only ever writes bytes to.
unsafe fn uart(registers: u64) -> Uart<'static> {
    // SAFETY: the caller vouches for the address.
    Uart::new(unsafe { UniqueMmioPointer::new(NonNull::new_unchecked(registers as *mut _)) })
}

fn registers(node: FdtNode<'_, '_>, index: usize) -> Option<PhysAddr> {
    Some(PhysAddr(node.reg()?.nth(index)?.starting_address as u64))
}

fn required<T>(what: &str, found: Option<T>) -> T {
    found.unwrap_or_else(|| refuse(format_args!("this machine lacks {what}")))
}

/// Reads the device tree, whose memory is free afterwards, and opens the log.
pub fn discover(tree: PhysAddr, log_port: u64) -> Ram {
    // SAFETY: the loader put it in the gigabyte that the boot tables map.
    let Ok(tree) = (unsafe { Fdt::from_ptr(tree.direct()) }) else { super::halt() };
    let property = |path, name| Some(tree.find_node(path)?.property(name)?.value);
    SECURE_FIRMWARE.call_once(|| property("/psci", "method") == Some(b"smc\0"));

    let is_serial = |node: &FdtNode| {
        node.compatible().is_some_and(|names| names.all().any(|name| name == "arm,pl011"))
    };
    let mut ports = [None; 2];
    ports
        .iter_mut()
        .zip(tree.all_nodes().filter(is_serial))
        .for_each(|(slot, node)| *slot = registers(node, 0).map(|at| (at, node)));
    ports.sort_unstable_by_key(|port| port.map_or(u64::MAX, |(at, _)| at.0));
    let (console, console_node) = required("a PL011", ports[0]);
    let log = ports.get(log_port as usize).copied().flatten().map_or(console, |(at, _)| at);
    let hertz = tree
        .find_compatible(&["fixed-clock"])
        .and_then(|clock| clock.property("clock-frequency")?.as_usize());
    for port in [console, log] {
        let line = LineConfig {
            data_bits: DataBits::Bits8,
            parity: Parity::None,
            stop_bits: StopBits::One,
        };
        // SAFETY: the boot tables map devices at their own addresses.
        let mut uart = unsafe { uart(port.0) };
        // If no rate can be set, the port keeps the one that the firmware gave it.
        let _ = uart.enable(line, 115_200, hertz.unwrap_or(0) as u32);
        *LOG.lock() = Some((uart, log == console));
    }

    let gic = required("a GICv2", tree.find_compatible(&["arm,cortex-a15-gic", "arm,gic-400"]));
    let line = console_node
        .property("interrupts")
        .and_then(|cells| cells.value.get(4..8)?.try_into().ok());
    let mut board = Board {
        affinities: [MPIDR_EL1.get() & AFFINITY; MAX_CORES],
        cores: 1,
        console,
        console_line: Line::shared(u32::from_be_bytes(required(
            "an interrupt for its PL011",
            line,
        ))),
        log,
        gic: [0, 1].map(|index| required("a GICv2", registers(gic, index))),
        clock: required(
            "a PL031",
            tree.find_compatible(&["arm,pl031"]).and_then(|node| registers(node, 0)),
        ),
        pci: find_pci_host(&tree),
        doorbell: tree.find_compatible(&["arm,gic-v2m-frame"]).and_then(|node| registers(node, 0)),
        seed: property("/chosen", "rng-seed").and_then(|seed| seed.first_chunk().copied()),
    };
    let booted = board.affinities[0];
    for affinity in tree
        .cpus()
        .map(|cpu| cpu.ids().first() as u64)
        .filter(|&id| id != booted)
        .take(MAX_CORES - 1)
    {
        board.affinities[board.cores] = affinity;
        board.cores += 1;
    }
    BOARD.call_once(|| board);

    let is_memory =
        |node: &FdtNode| node.property("device_type").is_some_and(|kind| kind.value == b"memory\0");
    let regions = tree.all_nodes().filter(is_memory).filter_map(|node| node.reg()).flatten();
    regions
        .map(|region| {
            region.starting_address as u64
                ..region.starting_address as u64 + region.size.unwrap_or(0) as u64
        })
        .collect()
}

pub fn map_devices() -> Result<Mapped> {
    let (board, map) = (BOARD.wait(), window::map_device);
    Ok(Mapped {
        console: map(board.console)?,
        log: map(board.log)?,
        gic: [map(board.gic[0])?, map(board.gic[1])?],
        clock: map(board.clock)?,
        doorbell: board.doorbell.map(map).transpose()?,
    })
}

pub fn start_devices(mapped: Mapped) {
    let board = BOARD.wait();
    // SAFETY: `map_devices` mapped both. A PL031's first register counts seconds since 1970.
    let (log, seconds) =
        unsafe { (uart(mapped.log), (mapped.clock as *const u32).read_volatile()) };
    *LOG.lock() = Some((log, board.log == board.console));
    gic::init_machine(mapped.gic, Duration::from_secs(seconds.into()));
    if let Some((physical, mapped)) = board.doorbell.zip(mapped.doorbell) {
        gic::init_messages(physical, mapped);
    }
    board.console_line.route();
    device::set_console(
        Registers::Memory { address: mapped.console, bytes: PAGE },
        board.console_line,
        SerialKind::Pl011,
    );
}

pub fn log_byte(byte: u8) {
    let Some((port, is_console)) = &mut *LOG.lock() else { return };
    for byte in (*is_console && byte == b'\n').then_some(b'\r').into_iter().chain([byte]) {
        while port.is_tx_fifo_full() {}
        port.write_word(byte);
    }
}

pub fn pci_host() -> Option<PciHost> {
    BOARD.wait().pci
}

fn find_pci_host(tree: &Fdt<'_>) -> Option<PciHost> {
    /// In the first byte of a range: memory with 32-bit addresses.
    const LOW_MEMORY: u8 = 2;
    let node = tree.find_compatible(&["pci-host-ecam-generic"])?;
    // A range is a cell of flags, then the bus's address, the processor's, and the size.
    let (ranges, _) = node.property("ranges")?.value.as_chunks::<28>();
    let range =
        ranges.iter().find(|range| range[0] & 3 == LOW_MEMORY && range[4..12] == range[12..20])?;
    let number = |at: usize| range[at..].first_chunk().copied().map(u64::from_be_bytes);
    let configuration = Aperture { address: registers(node, 0)?.0, bytes: 1 << 20 };
    Some(PciHost {
        configuration,
        room: Some(Aperture { address: number(12)?, bytes: number(20)? }),
    })
}

pub fn core_count() -> usize {
    BOARD.wait().cores
}

pub fn power_on(core: usize, entry: u64) {
    if let Err(error) = firmware!(cpu_on(BOARD.wait().affinities[core], entry, 0)) {
        refuse(format_args!("the firmware did not start core {core}: {error}"));
    }
}

pub fn entropy() -> Option<[u8; 32]> {
    BOARD.wait().seed
}

pub fn shut_down(how: Shutdown) -> ! {
    // If the firmware refuses, halting is all that is left.
    let _ = match how {
        Shutdown::PowerOff => firmware!(system_off()),
        Shutdown::Reboot => firmware!(system_reset()),
    };
    super::halt()
}
