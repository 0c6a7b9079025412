//! Devices that the kernel hands to drivers, and the routing of their interrupts.

use crate::arch;
use crate::capability::Notification;
use crate::memory::{PhysAddr, frames, window};
use crate::sync::SpinLock;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use mortise_fallible::{Arc, Vec};
use mortise_service::system::{Aperture, Register, SerialKind, Width};
use mortise_service::{Error, Result};
use spin::Once;

/// Where a device's registers are.
#[derive(Clone, Copy)]
pub enum Registers {
    None,
    /// Mapped in the kernel's window.
    Memory {
        address: u64,
        bytes: u64,
    },
    /// In an address space of their own, where the processor has one.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Ports(arch::Ports),
}

pub struct Device {
    registers: Registers,
    line: Option<arch::Line>,
    /// Where its registers really are, if its holder may map them.
    mappable: Option<Aperture>,
    revoked: AtomicBool,
}

/// What a line raises.
struct Listener {
    line: arch::Line,
    notification: Arc<Notification>,
    cause: u8,
}

/// References to frames that a device may be reaching.
pub struct Pinned(pub Vec<PhysAddr>);

impl Drop for Pinned {
    fn drop(&mut self) {
        self.0.iter().copied().for_each(frames::release);
    }
}

static CONSOLE: Once<(Registers, arch::Line, SerialKind)> = Once::new();
static LISTENERS: SpinLock<Vec<Listener>> = SpinLock::new(Vec::new());
/// The registers that the manifest gives to units, by their indices.
static ASSIGNED: SpinLock<Vec<(u8, Aperture, Registers)>> = SpinLock::new(Vec::new());

/// Maps `aperture` once, for every instance of `unit`.
#[cfg_attr(target_arch = "x86_64", expect(dead_code))]
pub fn assign(unit: u8, aperture @ Aperture { address, bytes }: Aperture) -> Result<()> {
    let address = window::map_registers(PhysAddr(address), bytes)?;
    Ok(ASSIGNED.lock().push((unit, aperture, Registers::Memory { address, bytes }))?)
}

pub fn assigned(unit: u8, aperture: Aperture) -> Option<Device> {
    let all = ASSIGNED.lock();
    let &(.., registers) = all.iter().find(|entry| (entry.0, entry.1) == (unit, aperture))?;
    Some(Device::new(registers, None))
}

/// Records the console's serial port, which the architecture has set up.
pub fn set_console(registers: Registers, line: arch::Line, kind: SerialKind) {
    CONSOLE.call_once(|| (registers, line, kind));
}

pub fn console() -> Result<(Device, SerialKind)> {
    let &(registers, line, kind) = CONSOLE.get().ok_or(Error::NODEV)?;
    Ok((Device::new(registers, Some(line)), kind))
}

/// Passes an interrupt on. The architecture has silenced the line, if it is level-triggered.
pub fn interrupt(line: arch::Line) {
    if let Some(listener) = LISTENERS.lock().iter().find(|it| it.line == line) {
        listener.notification.raise_for(listener.cause);
    }
}

impl Device {
    pub fn new(registers: Registers, line: Option<arch::Line>) -> Self {
        Self { registers, line, mappable: None, revoked: AtomicBool::new(false) }
    }

    /// The registers in `aperture`, which is not RAM.
    pub fn at(aperture @ Aperture { address, bytes }: Aperture) -> Result<Self> {
        let address = window::map_registers(PhysAddr(address), bytes)?;
        Ok(Self {
            mappable: Some(aperture),
            ..Self::new(Registers::Memory { address, bytes }, None)
        })
    }

    pub fn loan(&self) -> Result<Self> {
        self.check().map(|()| Self::new(self.registers, self.line))
    }

    pub fn mappable(&self) -> Result<Aperture> {
        self.check().and(self.mappable.ok_or(Error::PERM))
    }

    #[inline]
    fn check(&self) -> Result<()> {
        if self.revoked.load(SeqCst) { Err(Error::STALE) } else { Ok(()) }
    }

    /// Reads `register`, or writes `value` to it.
    pub fn access(&self, Register { offset, width }: Register, value: Option<u32>) -> Result<u32> {
        self.check()?;
        let (offset, size) = (u64::from(offset), 1 << width as u32);
        let address = match self.registers {
            Registers::Memory { address, bytes } if offset + size <= bytes => address + offset,
            Registers::Ports(ports) if width == Width::Byte => {
                return ports.access(offset, value).ok_or(Error::INVAL);
            }
            _ => return Err(Error::INVAL),
        };
        if !address.is_multiple_of(size) {
            return Err(Error::INVAL);
        }
        arch::sync_device();
        // SAFETY: the address is aligned, and mapped for good to registers that are not RAM.
        let read = unsafe {
            match width {
                Width::Byte => transfer::<u8>(address, value.map(|value| value as u8)),
                Width::Half => transfer::<u16>(address, value.map(|value| value as u16)),
                Width::Word => transfer::<u32>(address, value),
            }
        };
        arch::sync_device();
        Ok(read)
    }

    pub fn arm(&self, notification: Arc<Notification>, cause: u8) -> Result<()> {
        let (line, mut listeners) = (self.line.ok_or(Error::INVAL)?, LISTENERS.lock());
        self.check()?;
        let listener = Listener { line, notification, cause };
        match listeners.iter_mut().find(|it| it.line == line) {
            Some(earlier) => *earlier = listener,
            None => listeners.push(listener)?,
        }
        line.unmask();
        Ok(())
    }

    pub fn revoke(&self) {
        self.revoked.store(true, SeqCst);
        LISTENERS.lock().retain(|it| Some(it.line) != self.line);
    }
}

/// One volatile access, which returns what was read or written.
///
/// # Safety
///
/// `address` is valid for a `T`.
pub unsafe fn transfer<T: Copy + Into<u32>>(address: u64, value: Option<T>) -> u32 {
    let place = address as *mut T;
    // SAFETY: the caller vouches for the address.
    unsafe {
        value
            .inspect(|&value| place.write_volatile(value))
            .unwrap_or_else(|| place.read_volatile())
            .into()
    }
}
