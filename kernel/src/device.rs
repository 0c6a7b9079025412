//! Devices that the kernel hands to drivers, and the routing of their interrupts.

use crate::arch;
use crate::capability::Notification;
use crate::sync::SpinLock;
use mortise_fallible::Arc;
use mortise_service::system::SerialKind;
use mortise_service::{Error, Result};
use spin::Once;

pub struct Device {
    registers: arch::Registers,
    line: arch::Line,
    listener: SpinLock<Option<Arc<Notification>>>,
}

static CONSOLE: Once<(Device, SerialKind)> = Once::new();

/// Records the console's serial port, which the architecture has set up.
pub fn set_console(registers: arch::Registers, line: arch::Line, kind: SerialKind) {
    CONSOLE.call_once(|| (Device { registers, line, listener: SpinLock::new(None) }, kind));
}

pub fn console() -> Result<(&'static Device, SerialKind)> {
    CONSOLE.get().map(|(device, kind)| (device, *kind)).ok_or(Error::NODEV)
}

/// Passes an interrupt on. The architecture has silenced the line, if it is level-triggered.
pub fn interrupt(line: arch::Line) {
    if let Some((device, _)) = CONSOLE.get().filter(|(device, _)| device.line == line)
        && let Some(listener) = &*device.listener.lock()
    {
        listener.raise();
    }
}

impl Device {
    pub fn read(&self, offset: u16) -> Result<u32> {
        self.registers.read(offset).ok_or(Error::INVAL)
    }

    pub fn write(&self, offset: u16, value: u32) -> Result<()> {
        self.registers.write(offset, value).ok_or(Error::INVAL)
    }

    pub fn arm(&self, listener: Arc<Notification>) {
        *self.listener.lock() = Some(listener);
        self.line.unmask();
    }

    pub fn release(&self) {
        self.listener.lock().take();
    }
}
