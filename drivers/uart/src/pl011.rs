//! The PL011's registers.
//!
//! Its interrupts are never cleared by hand: emptying the receiver and filling the transmitter
//! does that, and a cleared one would not come back while the FIFO stays as it is.

use crate::Model;
use mortise_service::Result;
use mortise_service::system::{Devices, Fifo, Register, Serial};

const DATA: Register = Register::word(0x00);

const FLAGS: Register = Register::word(0x18);
const BUSY: u32 = 1 << 3;
const RECEIVER_EMPTY: u32 = 1 << 4;
const TRANSMITTER_FULL: u32 = 1 << 5;

const LINE_CONTROL: Register = Register::word(0x2c);
const FIFOS_ON: u32 = 1 << 4;

const CONTROL: Register = Register::word(0x30);
const PORT_ON: u32 = 1 << 0;
const TRANSMITTER_ON: u32 = 1 << 8;
const RECEIVER_ON: u32 = 1 << 9;

const INTERRUPT_MASK: Register = Register::word(0x38);
const ON_RECEIVE: u32 = 1 << 4;
const ON_TRANSMIT: u32 = 1 << 5;
const ON_RECEIVE_PAUSE: u32 = 1 << 6;

pub const MODEL: Model = Model {
    prepare,
    receiver: Fifo { data: DATA, status: FLAGS, mask: RECEIVER_EMPTY, ready: 0 },
    transmitter: Fifo { data: DATA, status: FLAGS, mask: TRANSMITTER_FULL, ready: 0 },
    idle: (BUSY, 0),
    enable: INTERRUPT_MASK,
    enable_received: ON_RECEIVE | ON_RECEIVE_PAUSE,
    enable_room: ON_TRANSMIT,
};

fn prepare(devices: &dyn Devices, Serial { device, .. }: Serial) -> Result<()> {
    let control = devices.register_read(device, CONTROL)?;
    let line = devices.register_read(device, LINE_CONTROL)?;
    if line & FIFOS_ON == 0 {
        // The line's settings may change only while the port is off.
        devices.register_write(device, CONTROL, control & !PORT_ON)?;
        devices.register_write(device, LINE_CONTROL, line | FIFOS_ON)?;
    }
    devices.register_write(device, CONTROL, control | PORT_ON | TRANSMITTER_ON | RECEIVER_ON)
}
