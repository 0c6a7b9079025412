//! What the device tree says of the machine, and its serial ports and real-time clock.

use super::bcm2711::{self, Block};
use super::gic::{self, Line};
use super::power;
use crate::boot::{self, Ram};
use crate::device::{self, Registers};
use crate::memory::{PAGE, PhysAddr, window};
use crate::report::refuse;
use crate::sync::SpinLock;
use arm_pl011_uart::{DataBits, LineConfig, Parity, StopBits, Uart, UniqueMmioPointer};
use core::ptr::NonNull;
use core::time::Duration;
use mortise_device_tree::{Node, Tree};
use mortise_service::Result;
use mortise_service::system::{Aperture, PciHost, SerialKind};
use spin::Once;

struct Board {
    tree: &'static [u8],
    console_line: Line,
    log: LogPort,
    seed: Option<[u8; 32]>,
    pci: Option<PciHost>,
    physical: Devices<PhysAddr>,
}

/// Where the kernel's own devices are.
pub struct Devices<Address> {
    console: Address,
    log: Address,
    gic: [Address; 2],
    clock: Option<Address>,
    /// The GIC's frame for messages.
    doorbell: Option<Address>,
    watchdog: Option<Address>,
}

#[derive(Clone, Copy, PartialEq)]
enum LogPort {
    Console,
    SecondPl011,
    MiniUart,
}

static BOARD: Once<Board> = Once::new();
/// The log's port, and where it is mapped.
static LOG: SpinLock<Option<(LogPort, u64)>> = SpinLock::new(None);

/// `registers` is a PL011, which the kernel only ever writes bytes to.
unsafe fn uart(registers: u64) -> Uart<'static> {
    // SAFETY: the caller vouches for the address.
    Uart::new(unsafe { UniqueMmioPointer::new(NonNull::new_unchecked(registers as *mut _)) })
}

fn registers(node: Node<'_>, index: usize) -> Option<PhysAddr> {
    node.registers().nth(index).map(|range| PhysAddr(range.start))
}

fn find(tree: Tree<'_>, model: &str) -> Option<PhysAddr> {
    registers(tree.compatible(model).next()?, 0)
}

fn required<T>(what: &str, found: Option<T>) -> T {
    found.unwrap_or_else(|| refuse(format_args!("this machine lacks {what}")))
}

/// Reads the device tree, and opens the log. The boot tables map devices at their own addresses.
pub fn discover(tree: PhysAddr, log_port: u64) -> Ram {
    // SAFETY: the loader put it in the gigabyte that the boot tables map, apart from the image.
    let bytes = unsafe { Tree::extent(&*tree.direct()).map(|bytes| boot::keep(tree, bytes)) };
    let Some((bytes, tree)) = bytes.zip(bytes.and_then(Tree::new)) else { super::halt() };
    power::discover(tree);
    let watchdog = find(tree, "brcm,bcm2835-pm-wdt");
    if let Some(watchdog) = watchdog {
        // SAFETY: `start_devices` replaces the address when the boot tables go.
        unsafe { power::set_watchdog(watchdog.0) };
    }

    let serial =
        || tree.compatible("arm,pl011").filter_map(|port| Some((registers(port, 0)?, port)));
    let (console, console_node) = required("a PL011", serial().min_by_key(|port| port.0));
    open_pl011(tree, console_node, console);
    let second = serial().find(|port| port.0 != console).map(|(address, port)| {
        open_pl011(tree, port, address);
        (LogPort::SecondPl011, address)
    });
    let second = second.or_else(|| Some((LogPort::MiniUart, find(tree, "brcm,bcm2835-aux-uart")?)));
    let (log, log_address) =
        second.filter(|_| log_port == 1).unwrap_or((LogPort::Console, console));
    *LOG.lock() = Some((log, log_address.0));

    let gic = tree.compatible("arm,gic-400").chain(tree.compatible("arm,cortex-a15-gic")).next();
    let line = required("an interrupt for its PL011", console_node.interrupt());
    BOARD.call_once(|| Board {
        tree: bytes,
        console_line: Line::shared(line.number),
        log,
        pci: find_pci_host(tree),
        seed: tree.top("chosen").and_then(|node| node.property("rng-seed")?.first_chunk().copied()),
        physical: Devices {
            console,
            log: log_address,
            gic: [0, 1].map(|index| required("a GICv2", gic.and_then(|gic| registers(gic, index)))),
            clock: find(tree, "arm,pl031"),
            doorbell: find(tree, "arm,gic-v2m-frame"),
            watchdog,
        },
    });
    tree.free_memory().collect()
}

fn open_pl011(tree: Tree<'_>, node: Node<'_>, address: PhysAddr) {
    let clock = node.cell("clocks").and_then(|clock| tree.referred(clock));
    let mut hertz = clock.and_then(|clock| clock.cell("clock-frequency"));
    if let Some(gpio) = find(tree, "brcm,bcm2711-gpio") {
        // SAFETY: the boot tables map it.
        bcm2711::route_console(unsafe { Block::new(gpio.0) });
        hertz = Some(bcm2711::UART_HERTZ);
    }
    let line =
        LineConfig { data_bits: DataBits::Bits8, parity: Parity::None, stop_bits: StopBits::One };
    // SAFETY: the boot tables map it.
    let mut port = unsafe { uart(address.0) };
    // If no rate can be set, the port keeps the one that the firmware gave it.
    let _ = port.enable(line, 115_200, hertz.unwrap_or(0));
}

/// Maps the devices' registers in the kernel's half.
pub fn map_devices() -> Result<Devices<u64>> {
    let (devices, map) = (&BOARD.wait().physical, window::map_device);
    Ok(Devices {
        console: map(devices.console)?,
        log: map(devices.log)?,
        gic: [map(devices.gic[0])?, map(devices.gic[1])?],
        clock: devices.clock.map(map).transpose()?,
        doorbell: devices.doorbell.map(map).transpose()?,
        watchdog: devices.watchdog.map(map).transpose()?,
    })
}

pub fn start_devices(mapped: Devices<u64>) {
    let board = BOARD.wait();
    *LOG.lock() = Some((board.log, mapped.log));
    // SAFETY: `map_devices` mapped both. A PL031's first register counts seconds since 1970.
    let seconds = unsafe {
        mapped.watchdog.inspect(|&watchdog| power::set_watchdog(watchdog));
        mapped.clock.map_or(0, |clock| (clock as *const u32).read_volatile())
    };
    gic::init_machine(mapped.gic, Duration::from_secs(seconds.into()));
    if let Some((physical, mapped)) = board.physical.doorbell.zip(mapped.doorbell) {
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
    let log = LOG.lock();
    let Some((kind, address)) = *log else { return };
    if kind == LogPort::MiniUart {
        // SAFETY: `LOG` has the address that the port is mapped at now.
        return bcm2711::send(unsafe { Block::new(address) }, byte);
    }
    // SAFETY: as above.
    let mut port = unsafe { uart(address) };
    let ends_line = kind == LogPort::Console && byte == b'\n';
    for byte in ends_line.then_some(b'\r').into_iter().chain([byte]) {
        while port.is_tx_fifo_full() {}
        port.write_word(byte);
    }
    // A line may be the last before the machine stops, which empties the FIFO.
    while ends_line && port.is_busy() {}
}

pub fn device_tree() -> &'static [u8] {
    BOARD.get().map_or(&[], |board| board.tree)
}

pub fn pci_host() -> Option<PciHost> {
    BOARD.get()?.pci
}

fn find_pci_host(tree: Tree<'_>) -> Option<PciHost> {
    /// In the first byte of a range: memory with 32-bit addresses.
    const LOW_MEMORY: u8 = 2;
    let node = tree.compatible("pci-host-ecam-generic").next()?;
    // A range is a cell of flags, then the bus's address, the processor's, and the size.
    let (ranges, _) = node.property("ranges")?.as_chunks::<28>();
    let range =
        ranges.iter().find(|range| range[0] & 3 == LOW_MEMORY && range[4..12] == range[12..20])?;
    let number = |at: usize| range[at..].first_chunk().copied().map(u64::from_be_bytes);
    let configuration = Aperture { address: registers(node, 0)?.0, bytes: 1 << 20 };
    Some(PciHost {
        configuration,
        room: Some(Aperture { address: number(12)?, bytes: number(20)? }),
        remapping: None,
    })
}

pub fn entropy() -> Option<[u8; 32]> {
    BOARD.get()?.seed
}
