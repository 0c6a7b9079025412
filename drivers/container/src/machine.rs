//! The machine that Linux sees: the container's devices, their interrupts, and the log.

use crate::Peers;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use mortise_container_ffi::{Host, Linux, Operation};
use mortise_fallible::{Box, Vec, try_box};
use mortise_interfaces::bus::{BarRange, Bus, Function};
use mortise_interfaces::disks::{Disk, Disks, Retrying};
use mortise_service::system::{
    Capability, Device, InterruptMessage, Notification, Register, Width,
};
use mortise_service::{Arena, Context, Error, Result};

const BARS: usize = 6;
const FIRST_BAR: u32 = 0x10;
const EXPANSION_ROM: u32 = 0x30;
const CONFIGURATION_BYTES: u32 = 256;
const INTERRUPTS: usize = 64;

pub struct Machine {
    pub peers: Peers,
    pub functions: Vec<Claimed>,
    has_nodes: bool,
    interrupts: Notification,
    /// The capability of what each interrupt is connected to.
    sources: [AtomicU64; INTERRUPTS],
}

/// A PCI function.
pub struct Claimed {
    pub function: Function,
    /// What its first base address register maps.
    pub registers: Option<Device>,
    /// What each register reads as while it is being measured. One that maps no memory is zero.
    masks: [u32; BARS],
    /// Those that Linux has written all ones to, one bit each.
    measured: AtomicU8,
    is_active: AtomicBool,
}

impl Claimed {
    fn map(cx: &Context, bus: &dyn Bus, function: Function) -> Result<Self> {
        const WIDE: u32 = 1 << 2;
        let (mut masks, mut first) = ([0; BARS], None);
        for (bar, index) in (0..).zip(0..BARS) {
            let Some(aperture) = bus.bar(cx, function, bar)? else { continue };
            let bytes = aperture.bytes.try_into().map_err(|_| Error::NOSPC)?;
            let registers = bus.registers(cx, function, BarRange { bar, offset: 0, bytes })?;
            cx.device_map(registers)?;
            first = first.or((bar == 0).then_some(registers));
            let flags = bus.configuration(cx, function, FIRST_BAR as u8 + 4 * bar)? & 0xf;
            masks[index] = bytes.wrapping_neg() | flags;
            if let Some(upper) = masks.get_mut(index + 1).filter(|_| flags & WIDE != 0) {
                *upper = u32::MAX;
            }
        }
        let (measured, is_active) = Default::default();
        Ok(Self { function, registers: first, masks, measured, is_active })
    }
}

fn bar_at(offset: u32) -> Option<usize> {
    Some(offset.checked_sub(FIRST_BAR)? as usize / 4).filter(|&bar| bar < BARS)
}

impl Machine {
    /// A function that a dead instance had is cut off from memory by this, before Linux reuses it.
    pub fn claim(cx: &Context, peers: Peers) -> Result<Self> {
        let (mut functions, mut has_nodes) = (Vec::new(), false);
        if let Some(bus) = peers.devices {
            while let Some(function) = bus.claim_assigned(cx, cx.unit())? {
                functions.push(Claimed::map(cx, bus, function)?)?;
            }
            while let Some(registers) = bus.claim_assigned_node(cx, cx.unit())? {
                cx.device_map(registers)?;
                has_nodes = true;
            }
        }
        let (interrupts, sources) = (cx.notification_new()?, [const { AtomicU64::new(0) }; _]);
        Ok(Self { peers, functions, has_nodes, interrupts, sources })
    }

    pub fn has_devices(&self) -> bool {
        self.has_nodes || !self.functions.is_empty()
    }

    pub fn boot(&'static self, cx: &Context) -> Result<&'static Linux> {
        let arena = Arena::map(cx, self.peers.memory_bytes)?;
        let tree = Box::leak(try_box(Vec::new())?);
        if self.has_nodes {
            cx.arena_alias()?;
            // Linux wants the tree to be aligned, as the heap's blocks are.
            tree.resize_with(
                self.bus()?.claimed_tree(cx, cx.unit(), [].as_mut_slice().into())?,
                || 0,
            )?;
            self.bus()?.claimed_tree(cx, cx.unit(), tree[..].as_mut().into())?;
        }
        // At first there is nothing to reset.
        if cx.generation() == 1 {
            self.activate_all(cx)?;
        }
        let machine = mortise_container_ffi::Machine {
            arena,
            interrupts: self.interrupts,
            command_line: self.peers.command_line,
            device_tree: tree,
            functions: self.functions.len() as u32,
        };
        Linux::boot(cx, self, machine)
    }

    pub fn activate_all(&self, cx: &Context) -> Result<()> {
        (0..self.functions.len()).try_for_each(|function| self.activate(cx, function))
    }

    pub fn bus(&self) -> Result<&'static dyn Bus> {
        self.peers.devices.ok_or(Error::NODEV)
    }

    fn function(&self, index: usize) -> Result<&Claimed> {
        self.functions.get(index).ok_or(Error::NODEV)
    }

    fn source(&self, irq: u8) -> Result<&AtomicU64> {
        self.sources.get(usize::from(irq)).ok_or(Error::INVAL)
    }

    fn connect(&self, cx: &Context, irq: u8, Device(Capability(source)): Device) -> Result<()> {
        match self.source(irq)?.swap(source, Relaxed) {
            0 => Ok(()),
            earlier => cx.revoke(Capability(earlier)),
        }
    }
}

/// How Linux's side names a disk.
pub fn number_of(Disk { drive, partition }: Disk) -> u32 {
    u16::from_be_bytes([drive, partition]).into()
}

impl Host for Machine {
    fn log(&self, cx: &Context, text: &[u8]) {
        for line in text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            // No service has an empty name, so the kernel gives the unit's.
            match line {
                [b'<', b'5'..=b'7', b'>', news @ ..] => cx.log_note(news.into()),
                [b'<', _, b'>', warning @ ..] | warning => {
                    cx.log_write(b""[..].into(), warning.into())
                }
            }
        }
    }

    fn configuration(&self, cx: &Context, function: usize, at: Register) -> Result<u32> {
        let (claimed, offset) = (self.function(function)?, at.offset & !3);
        let word = match bar_at(offset) {
            _ if offset >= CONFIGURATION_BYTES => return Err(Error::INVAL),
            _ if offset == EXPANSION_ROM => 0,
            Some(bar)
                if claimed.masks[bar] == 0 || claimed.measured.load(Relaxed) >> bar & 1 != 0 =>
            {
                claimed.masks[bar]
            }
            _ => self.bus()?.configuration(cx, claimed.function, offset as u8)?,
        };
        let mask = match at.width {
            Width::Byte => u8::MAX.into(),
            Width::Half => u16::MAX.into(),
            Width::Word => u32::MAX,
        };
        Ok(word >> (at.offset % 4 * 8) & mask)
    }

    fn configure(&self, cx: &Context, function: usize, at: Register, value: u32) -> Result<()> {
        let claimed = self.function(function)?;
        if let Some(bar) = bar_at(at.offset) {
            let others = claimed.measured.load(Relaxed) & !(1 << bar);
            claimed.measured.store(others | u8::from(value == u32::MAX) << bar, Relaxed);
        }
        self.bus()?.configure(cx, claimed.function, at, value)
    }

    fn activate(&self, cx: &Context, function: usize) -> Result<()> {
        let claimed = self.function(function)?;
        if !claimed.is_active.load(Relaxed) {
            self.bus()?.activate(cx, claimed.function)?;
            claimed.is_active.store(true, Relaxed);
        }
        Ok(())
    }

    fn connect_message(
        &self,
        cx: &Context,
        irq: u8,
        function: usize,
        index: u8,
    ) -> Result<InterruptMessage> {
        let message = self.bus()?.message(cx, self.function(function)?.function, index)?;
        self.connect(cx, irq, message.interrupt)?;
        self.unmask(cx, irq).map(|()| message)
    }

    fn connect_pin(&self, cx: &Context, irq: u8, function: usize) -> Result<()> {
        self.connect(cx, irq, self.bus()?.pin(cx, self.function(function)?.function)?)
    }

    fn connect_line(&self, cx: &Context, irq: u8, number: u32) -> Result<()> {
        self.connect(cx, irq, self.bus()?.node_interrupt(cx, cx.unit(), number)?)
    }

    fn unmask(&self, cx: &Context, irq: u8) -> Result<()> {
        let source = Device(Capability(self.source(irq)?.load(Relaxed)));
        cx.interrupt_route(source, self.interrupts, irq)
    }

    fn transfer(
        &self,
        cx: &Context,
        disk: u32,
        operation: Operation,
        offset: u64,
        data: &mut [u8],
    ) -> Result<()> {
        let [drive, partition] = (disk as u16).to_be_bytes();
        let (disks, disk) =
            (Retrying(self.peers.disks.ok_or(Error::NXIO)?), Disk { drive, partition });
        match operation {
            Operation::Read => disks.read(cx, disk, offset, data.into()),
            Operation::Write => disks.write(cx, disk, offset, (&*data).into()),
            Operation::Flush => disks.flush(cx, disk),
        }
    }
}
