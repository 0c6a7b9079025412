//! The 16550's registers.

use crate::Model;
use mortise_service::Result;
use mortise_service::system::{Devices, Fifo, Register, Serial};

const DATA: Register = Register::byte(0);

const INTERRUPT_ENABLE: Register = Register::byte(1);
const ON_DATA: u32 = 1 << 0;
const ON_HOLDING_EMPTY: u32 = 1 << 1;

const FIFO_CONTROL: Register = Register::byte(2);
const FIFOS_ON: u32 = 1 << 0;
/// Fewer bytes than this interrupt only after a pause.
const TRIGGER_AT_14_BYTES: u32 = 0b11 << 6;

const MODEM_CONTROL: Register = Register::byte(4);
const TERMINAL_READY: u32 = 1 << 0;
const REQUEST_TO_SEND: u32 = 1 << 1;
/// On a PC, this output connects the interrupt line.
const OUT2: u32 = 1 << 3;

const LINE_STATUS: Register = Register::byte(5);
const DATA_READY: u32 = 1 << 0;
const HOLDING_EMPTY: u32 = 1 << 5;
const TRANSMITTER_EMPTY: u32 = 1 << 6;

pub const MODEL: Model = Model {
    prepare,
    receiver: Fifo { data: DATA, status: LINE_STATUS, mask: DATA_READY, ready: DATA_READY },
    transmitter: Fifo {
        data: DATA,
        status: LINE_STATUS,
        mask: HOLDING_EMPTY,
        ready: HOLDING_EMPTY,
    },
    idle: (TRANSMITTER_EMPTY, TRANSMITTER_EMPTY),
    enable: INTERRUPT_ENABLE,
    enable_received: ON_DATA,
    enable_room: ON_HOLDING_EMPTY,
};

fn prepare(devices: &dyn Devices, Serial { device, .. }: Serial) -> Result<()> {
    devices.register_write(device, FIFO_CONTROL, FIFOS_ON | TRIGGER_AT_14_BYTES)?;
    devices.register_write(device, MODEM_CONTROL, TERMINAL_READY | REQUEST_TO_SEND | OUT2)
}
