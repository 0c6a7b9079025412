//! The controller, as the SD Host Controller Specification describes it, with Broadcom's limits:
//! registers are only ever accessed as whole words.

use core::time::Duration;
use mortise_interfaces::bus::Claimed;
use mortise_interfaces::disks::SECTOR_BYTES;
use mortise_service::system::{Device, Notification, Register};
use mortise_service::{Context, Error, Result, Sink, Source};

const BLOCKS: Register = Register::word(0x04);
const ARGUMENT: Register = Register::word(0x08);
const RESPONSE: u32 = 0x10;
const DATA: u32 = 0x20;

/// The transfer mode, and above it the command.
const COMMAND: Register = Register::word(0x0c);
const COUNTED: u32 = 1 << 1;
const THEN_STOP: u32 = 1 << 2;
const FROM_CARD: u32 = 1 << 4;
const MANY_BLOCKS: u32 = 1 << 5;
const CHECK_CRC: u32 = 1 << 19;
const CHECK_INDEX: u32 = 1 << 20;
const HAS_DATA: u32 = 1 << 21;

const STATE: Register = Register::word(0x24);
const CAN_WRITE: u32 = 1 << 10;
const CAN_READ: u32 = 1 << 11;

const BUS: Register = Register::word(0x28);
const FOUR_LINES: u32 = 1 << 1;
const AT_3V3: u32 = 0b111 << 9;
const POWERED: u32 = 1 << 8;

const CLOCK: Register = Register::word(0x2c);
const INNER_CLOCK_ON: u32 = 1 << 0;
const INNER_CLOCK_STABLE: u32 = 1 << 1;
const CARD_CLOCK_ON: u32 = 1 << 2;
const LONGEST_TIMEOUT: u32 = 0xe << 16;
const RESET_ALL: u32 = 1 << 24;
const RESET_COMMAND: u32 = 1 << 25;
const RESET_DATA: u32 = 1 << 26;

/// Writing a bit clears it.
const EVENTS: Register = Register::word(0x30);
const EVENTS_RECORDED: Register = Register::word(0x34);
const EVENTS_SIGNALLED: Register = Register::word(0x38);
const ANSWERED: u32 = 1 << 0;
const FINISHED: u32 = 1 << 1;
const BUFFER_READY: u32 = 0b11 << 4;
const UNANSWERED: u32 = 1 << 16;
const ERRORS: u32 = 0x1ff << 16;
const ALL_EVENTS: u32 = ANSWERED | FINISHED | BUFFER_READY | ERRORS;

const CAPABILITIES: Register = Register::word(0x40);

/// The most that a card takes before it has been identified.
const SLOW_HERTZ: u32 = 400_000;
/// Default speed, which every card has.
const FAST_HERTZ: u32 = 25_000_000;
/// The older controller can lose a write that comes within two ticks of the card's clock of the last.
const SLOW_WRITE_GAP: Duration = Duration::from_micros(40);
/// Far more than the half second that a card may take over a block.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a card answers a command with. Each value is its part of [`COMMAND`].
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Answer {
    None = 0,
    /// 128 bits.
    Long = 1 << 16 | CHECK_CRC,
    /// 32 bits with no checksum.
    Bare = 2 << 16,
    Short = 2 << 16 | CHECK_CRC | CHECK_INDEX,
    /// The same, after which the card is busy for a while.
    Busy = 3 << 16 | CHECK_CRC | CHECK_INDEX,
}

#[derive(Clone, Copy)]
pub struct Command(pub u8, pub Answer);

/// Whole sectors to move.
pub enum Data<'a> {
    Read(Sink<'a>),
    Write(Source<'a>),
}

pub struct Host {
    registers: Device,
    interrupt: Device,
    raised: Notification,
    is_slow: bool,
}

impl Host {
    /// Resets the controller, and gives the card power and a slow clock.
    pub fn start(cx: &Context, Claimed { registers, interrupt }: Claimed) -> Result<Self> {
        let (interrupt, raised) = (interrupt.ok_or(Error::NODEV)?, cx.notification_new()?);
        let host = Self { registers, interrupt, raised, is_slow: true };
        host.reset(cx, RESET_ALL)?;
        host.write(cx, BUS, AT_3V3)?;
        host.write(cx, BUS, AT_3V3 | POWERED)?;
        host.set_clock(cx, SLOW_HERTZ)?;
        host.write(cx, EVENTS_RECORDED, ALL_EVENTS)?;
        // The supply has to settle, and then the card needs 74 ticks.
        host.pause(cx, Duration::from_millis(10));
        Ok(host)
    }

    /// Goes to four data lines and the full clock, once the card is ready for them.
    pub fn speed_up(&mut self, cx: &Context) -> Result<()> {
        self.write(cx, BUS, AT_3V3 | POWERED | FOUR_LINES)?;
        self.set_clock(cx, FAST_HERTZ)?;
        self.is_slow = false;
        Ok(())
    }

    pub fn pause(&self, cx: &Context, time: Duration) {
        let end = cx.now() + time;
        while cx.notification_wait(self.raised, end).is_ok() {}
    }

    fn read(&self, cx: &Context, register: Register) -> Result<u32> {
        cx.register_read(self.registers, register)
    }

    fn write(&self, cx: &Context, register: Register, value: u32) -> Result<()> {
        cx.register_write(self.registers, register, value)?;
        if self.is_slow {
            self.pause(cx, SLOW_WRITE_GAP);
        }
        Ok(())
    }

    /// Waits for what raises no interrupt.
    fn poll_clock(&self, cx: &Context, mask: u32, wanted: u32) -> Result<()> {
        for _ in 0..1000 {
            if self.read(cx, CLOCK)? & mask == wanted {
                return Ok(());
            }
            self.pause(cx, Duration::from_micros(200));
        }
        Err(Error::TIMEDOUT)
    }

    fn reset(&self, cx: &Context, part: u32) -> Result<()> {
        self.write(cx, CLOCK, self.read(cx, CLOCK)? | part)?;
        self.poll_clock(cx, part, 0)
    }

    fn set_clock(&self, cx: &Context, hertz: u32) -> Result<()> {
        let clock = divider(self.read(cx, CAPABILITIES)?, hertz) | LONGEST_TIMEOUT | INNER_CLOCK_ON;
        self.write(cx, CLOCK, LONGEST_TIMEOUT)?;
        self.write(cx, CLOCK, clock)?;
        self.poll_clock(cx, INNER_CLOCK_STABLE, INNER_CLOCK_STABLE)?;
        self.write(cx, CLOCK, clock | CARD_CLOCK_ON)
    }

    /// Sleeps until `register` has `bit`. A card that does not answer gives `NODEV`.
    ///
    /// The two controllers share a line, so this one signals only while it is waited for.
    fn wait(&self, cx: &Context, register: Register, bit: u32) -> Result<()> {
        let (deadline, mut is_late) = (cx.now() + PATIENCE, false);
        let awaited = if register == EVENTS { bit } else { BUFFER_READY };
        loop {
            let is_done = self.read(cx, register)? & bit != 0;
            let events = self.read(cx, EVENTS)?;
            if events & ERRORS != 0 {
                return Err(if events & UNANSWERED == 0 { Error::IO } else { Error::NODEV });
            } else if is_done {
                return Ok(());
            } else if is_late {
                return Err(Error::TIMEDOUT);
            } else if events & awaited != 0 {
                // It may be left over from an earlier block, so clear it and look again.
                self.write(cx, EVENTS, events & BUFFER_READY)?;
                continue;
            }
            cx.interrupt_arm(self.interrupt, self.raised)?;
            self.write(cx, EVENTS_SIGNALLED, awaited | ERRORS)?;
            is_late = cx.notification_wait(self.raised, deadline).is_err();
            self.write(cx, EVENTS_SIGNALLED, 0)?;
        }
    }

    /// Runs `steps`, and if they fail leaves the controller ready for another command.
    fn recovering<T>(&self, cx: &Context, steps: impl FnOnce() -> Result<T>) -> Result<T> {
        steps().or_else(|error| {
            self.reset(cx, RESET_COMMAND)?;
            self.reset(cx, RESET_DATA).and(Err(error))
        })
    }

    fn issue(&self, cx: &Context, command: Command, argument: u32, mode: u32) -> Result<u32> {
        let Command(index, answer) = command;
        self.write(cx, EVENTS, ALL_EVENTS)?;
        self.write(cx, ARGUMENT, argument)?;
        self.write(cx, COMMAND, u32::from(index) << 24 | answer as u32 | mode)?;
        self.wait(cx, EVENTS, ANSWERED)?;
        if answer == Answer::Busy {
            self.wait(cx, EVENTS, FINISHED)?;
        }
        self.read(cx, Register::word(RESPONSE))
    }

    /// Sends a command that has no data, and returns a short answer.
    pub fn send(&self, cx: &Context, command: Command, argument: u32) -> Result<u32> {
        self.recovering(cx, || self.issue(cx, command, argument, 0))
    }

    /// The last answer, if it was long. The controller drops its checksum, the lowest byte.
    pub fn long_answer(&self, cx: &Context) -> Result<u128> {
        (0..4).try_fold(0, |answer, index| {
            let word = self.read(cx, Register::word(RESPONSE + 4 * index))?;
            Ok(answer | u128::from(word) << (32 * index + 8))
        })
    }

    /// Sends a command that moves blocks until it is stopped, and returns its answer once the card
    /// is no longer busy. There are at most 65,535.
    pub fn transfer(
        &self,
        cx: &Context,
        command: Command,
        argument: u32,
        mut data: Data<'_>,
    ) -> Result<u32> {
        let (bytes, direction, ready) = match &data {
            Data::Read(into) => (into.len(), FROM_CARD, CAN_READ),
            Data::Write(from) => (from.len(), 0, CAN_WRITE),
        };
        self.recovering(cx, || {
            self.write(cx, BLOCKS, ((bytes / SECTOR_BYTES) << 16 | SECTOR_BYTES) as u32)?;
            let mode = HAS_DATA | MANY_BLOCKS | COUNTED | THEN_STOP | direction;
            let answer = self.issue(cx, command, argument, mode)?;
            for done in (0..bytes).step_by(SECTOR_BYTES) {
                self.wait(cx, STATE, ready)?;
                match &mut data {
                    Data::Read(into) => {
                        let block = into.reborrow().skip(done).take(SECTOR_BYTES);
                        cx.words_read(self.registers, DATA, block)
                    }
                    Data::Write(from) => {
                        cx.words_write(self.registers, DATA, from.skip(done).take(SECTOR_BYTES))
                    }
                }?;
            }
            self.wait(cx, EVENTS, FINISHED).map(|()| answer)
        })
    }
}

/// The bits of [`CLOCK`] that give the card at most `hertz`.
fn divider(capabilities: u32, hertz: u32) -> u32 {
    // The older controller does not say. This is the most that the firmware gives it.
    let base_mhz = match capabilities >> 8 & 0xff {
        0 => 250,
        stated => stated,
    };
    let half = (base_mhz * 1_000_000).div_ceil(2 * hertz);
    (half & 0xff) << 8 | half >> 8 << 6
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_card_gets_the_fastest_clock_that_it_can_take() {
        for (mhz, limit) in (1..=255).flat_map(|mhz| [(mhz, SLOW_HERTZ), (mhz, FAST_HERTZ)]) {
            let bits = divider(mhz << 8, limit);
            let (base, half) = (mhz * 1_000_000, bits >> 8 | (bits >> 6 & 3) << 8);
            assert!(base <= 2 * half * limit && base > 2 * (half - 1) * limit, "{mhz} MHz");
        }
    }
}
