//! The card, as the SD Physical Layer Specification describes it.

use crate::NAME;
use crate::host::{Answer, Command, Data, Host};
use core::time::Duration;
use mortise_interfaces::bus::Bus;
use mortise_interfaces::disks::{Medium, SECTOR_BYTES};
use mortise_partitions::Drive;
use mortise_service::{Context, Error, Result, Sink, Source};

/// A board has its slot on the first, and its radio on the second, where QEMU has the slot.
const CONTROLLERS: [&str; 2] = ["brcm,bcm2711-emmc2", "brcm,bcm2835-sdhci"];

const GO_IDLE: Command = Command(0, Answer::None);
const IDENTIFY: Command = Command(2, Answer::Long);
const CHOOSE_ADDRESS: Command = Command(3, Answer::Short);
const SELECT: Command = Command(7, Answer::Busy);
const OFFER_VOLTAGE: Command = Command(8, Answer::Short);
const DESCRIBE: Command = Command(9, Answer::Long);
const STOP: Command = Command(12, Answer::Busy);
const STATUS: Command = Command(13, Answer::Short);
const SET_BLOCK_BYTES: Command = Command(16, Answer::Short);
const READ: Command = Command(18, Answer::Short);
const WRITE: Command = Command(25, Answer::Short);
/// It goes before each of the next two.
const APPLICATION: Command = Command(55, Answer::Short);
const SET_WIDTH: Command = Command(6, Answer::Short);
const POWER_UP: Command = Command(41, Answer::Bare);

/// 2.7 to 3.6 V, and a pattern for the card to echo.
const VOLTAGE_OFFER: u32 = 0x1aa;
const AT_3V3: u32 = 0b11 << 20;
const HIGH_CAPACITY: u32 = 1 << 30;
const POWERED_UP: u32 = 1 << 31;
const FOUR_LINES: u32 = 2;

/// In a status. "Out of range" is left out: a card may say so after its last sector is read.
const FAILED: u32 = 0b11 << 29 | 1 << 26 | 0b111 << 19;

const ATTEMPTS: usize = 3;

pub struct Card {
    host: Host,
    /// As the argument of a command.
    address: u32,
    /// What a sector's number is multiplied by: small cards are addressed in bytes.
    stride: u64,
    description: Description,
}

/// The card's CSD register.
#[derive(Clone, Copy)]
struct Description(u128);

impl Description {
    fn field(self, low: u32, bits: u32) -> u64 {
        (self.0 >> low) as u64 & ((1 << bits) - 1)
    }

    /// Zero for a layout that is not known, as that of cards over 2 TiB.
    fn sectors(self) -> u64 {
        match self.field(126, 2) {
            0 => {
                let unit_log2 = self.field(47, 3) + 2 + self.field(80, 4);
                ((self.field(62, 12) + 1) << unit_log2) / SECTOR_BYTES as u64
            }
            1 => (self.field(48, 22) + 1) * 1024,
            _ => 0,
        }
    }
}

impl Card {
    /// It fails with `NODEV` if no memory card answers.
    fn start(cx: &Context, mut host: Host) -> Result<Self> {
        host.send(cx, GO_IDLE, 0)?;
        let capacity = match host.send(cx, OFFER_VOLTAGE, VOLTAGE_OFFER) {
            Ok(echo) if echo & 0xfff == VOLTAGE_OFFER => HIGH_CAPACITY,
            // The oldest cards do not know the command.
            Err(Error::NODEV) => 0,
            other => return other.and(Err(Error::IO)),
        };
        let is_large = power_up(cx, &host, AT_3V3 | capacity)? & HIGH_CAPACITY != 0;
        host.send(cx, IDENTIFY, 0)?;
        let address = host.send(cx, CHOOSE_ADDRESS, 0)? & 0xffff_0000;
        host.send(cx, DESCRIBE, address)?;
        let description = Description(host.long_answer(cx)?);
        if description.sectors() == 0 {
            return Err(Error::OPNOTSUPP);
        }
        host.send(cx, SELECT, address)?;
        host.send(cx, SET_BLOCK_BYTES, SECTOR_BYTES as u32)?;
        host.send(cx, APPLICATION, address)?;
        host.send(cx, SET_WIDTH, FOUR_LINES)?;
        host.speed_up(cx)?;
        Ok(Self {
            host,
            address,
            stride: if is_large { 1 } else { SECTOR_BYTES as u64 },
            description,
        })
    }

    /// Has `transfer` run with the argument for `sector`, again if the card or the bus fails.
    fn request(
        &self,
        cx: &Context,
        sector: u64,
        mut transfer: impl FnMut(u32) -> Result<u32>,
    ) -> Result<()> {
        let argument = u32::try_from(sector * self.stride).map_err(|_| Error::INVAL)?;
        for _ in 0..ATTEMPTS {
            // What went wrong while the blocks moved is in the status that follows them.
            let status = transfer(argument)
                .and_then(|before| Ok(before | self.host.send(cx, STATUS, self.address)?));
            match status {
                Ok(status) if status & FAILED == 0 => return Ok(()),
                Ok(status) => cx.log(NAME, format_args!("at sector {sector}: status {status:#x}")),
                Err(error) => {
                    // A card that has stopped already does not answer.
                    let _ = self.host.send(cx, STOP, 0);
                    if error == Error::FAULT {
                        return Err(error);
                    }
                    cx.log(NAME, format_args!("at sector {sector}: {error}"));
                }
            }
        }
        Err(Error::IO)
    }
}

/// Returns the card's operating conditions. It may take a second.
fn power_up(cx: &Context, host: &Host, offer: u32) -> Result<u32> {
    for _ in 0..200 {
        host.send(cx, APPLICATION, 0)?;
        let conditions = host.send(cx, POWER_UP, offer)?;
        if conditions & POWERED_UP != 0 {
            return Ok(conditions);
        }
        host.pause(cx, Duration::from_millis(10));
    }
    Err(Error::TIMEDOUT)
}

impl mortise_partitions::OnBus for Card {
    /// It stops at the first card, since only one driver can wait on the line that both share.
    fn start_each(
        cx: &Context,
        bus: &dyn Bus,
        mut found: impl FnMut(Option<Self>) -> Result<()>,
    ) -> Result<()> {
        for model in CONTROLLERS {
            let Some(controller) = bus.claim_node(cx, model.as_bytes(), cx.unit())? else {
                continue;
            };
            match Host::start(cx, controller).and_then(|host| Self::start(cx, host)) {
                Ok(card) => return found(Some(card)),
                Err(Error::NODEV) => {}
                Err(error) => {
                    cx.log(NAME, format_args!("the card on {model} did not start: {error}"))
                }
            }
        }
        cx.log(NAME, format_args!("there is no card"));
        Ok(())
    }
}

impl Drive for Card {
    const MAX_REQUEST_BYTES: usize = 512 << 10;

    fn medium(&self) -> Medium {
        Medium::Card
    }

    fn sectors(&self) -> u64 {
        self.description.sectors()
    }

    fn is_read_only(&self) -> bool {
        self.description.field(12, 2) != 0
    }

    fn read(&mut self, cx: &Context, sector: u64, mut into: Sink<'_>) -> Result<()> {
        self.request(cx, sector, |at| self.host.transfer(cx, READ, at, Data::Read(into.reborrow())))
    }

    fn write(&mut self, cx: &Context, sector: u64, from: Source<'_>) -> Result<()> {
        self.request(cx, sector, |at| self.host.transfer(cx, WRITE, at, Data::Write(from)))
    }

    /// A card's cache is off until it is turned on, and a write waits while the card is busy.
    fn flush(&mut self, _: &Context) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Description;

    #[test]
    fn a_cards_size_is_read_from_either_layout() {
        let two_gibibytes = Description(10 << 80 | 0xfff << 62 | 7 << 47);
        assert_eq!(two_gibibytes.sectors(), 4 << 20);
        assert_eq!(Description(1 << 126 | 0x3f_ffff << 48).sectors(), 1 << 32);
        assert_eq!(Description(2 << 126 | 0x3f_ffff << 48).sectors(), 0);
    }
}
