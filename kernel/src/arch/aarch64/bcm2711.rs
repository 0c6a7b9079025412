//! What the Raspberry Pi 4's chip needs before any driver runs, or after all have stopped.

/// The rate of the PL011's clock, which `config.txt` asks the firmware for.
pub const UART_HERTZ: u32 = 48_000_000;

/// A block of 32-bit registers.
#[derive(Clone, Copy)]
pub struct Block(u64);

impl Block {
    /// # Safety
    ///
    /// The block is mapped at `address` whenever it is used, and is of the kind that is asked of it.
    pub unsafe fn new(address: u64) -> Self {
        Self(address)
    }

    fn read(self, offset: u64) -> u32 {
        // SAFETY: `new` was given the block's mapping, and the offsets are this file's.
        let value = unsafe { ((self.0 + offset) as *const u32).read_volatile() };
        // Replies from different peripherals of this chip can overtake each other.
        super::sync_device();
        value
    }

    fn write(self, offset: u64, value: u32) {
        super::sync_device();
        // SAFETY: as above.
        unsafe { ((self.0 + offset) as *mut u32).write_volatile(value) }
    }
}

/// Gives the header's serial pins to the PL011, which the firmware connects to Bluetooth.
pub fn route_console(gpio: Block) {
    const INPUT: u32 = 0b000;
    const ALT0: u32 = 0b100;
    for (pin, function) in
        [(30, INPUT), (31, INPUT), (32, INPUT), (33, INPUT), (14, ALT0), (15, ALT0)]
    {
        let (register, shift) = (pin / 10 * 4, pin % 10 * 3);
        gpio.write(register, gpio.read(register) & !(0b111 << shift) | function << shift);
    }
}

/// Sends a byte through the mini UART, as the firmware has set it up.
pub fn send(mini_uart: Block, byte: u8) {
    const DATA: u64 = 0x00;
    const LINE_STATUS: u64 = 0x14;
    const HAS_ROOM: u32 = 1 << 5;
    while mini_uart.read(LINE_STATUS) & HAS_ROOM == 0 {}
    mini_uart.write(DATA, byte.into());
}

const PASSWORD: u32 = 0x5a00_0000;

/// Has the watchdog reset the chip, in a fraction of a millisecond.
pub fn reset(power: Block) {
    const CONTROL: u64 = 0x1c;
    const ACTION: u32 = 0x30;
    const FULL_RESET: u32 = 0x20;
    const TICKS_LEFT: u64 = 0x24;
    power.write(TICKS_LEFT, PASSWORD | 10);
    power.write(CONTROL, PASSWORD | power.read(CONTROL) & !ACTION | FULL_RESET);
}

/// The chip cannot cut its power. Its firmware stays halted if it is told to boot partition 63.
pub fn power_off(power: Block) {
    const STATUS: u64 = 0x20;
    const PARTITION_63: u32 = 0x555;
    power.write(STATUS, PASSWORD | power.read(STATUS) | PARTITION_63);
    reset(power);
}
