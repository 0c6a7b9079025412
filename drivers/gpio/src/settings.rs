//! The structures of `linux/gpio.h`, in both of its versions, and what they ask for.

use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most lines of one request.
pub const MAX_LINES: usize = 64;

/// Ends with a zero.
pub type Name = [u8; 32];

bitflags::bitflags! {
    /// As version 2 numbers them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u64 {
        const USED = 1;
        const ACTIVE_LOW = 1 << 1;
        const INPUT = 1 << 2;
        const OUTPUT = 1 << 3;
        const EDGES = 0b11 << 4;
        const OPEN_DRAIN = 1 << 6;
        const OPEN_SOURCE = 1 << 7;
        const PULL_UP = 1 << 8;
        const PULL_DOWN = 1 << 9;
        const NO_PULL = 1 << 10;
        const REAL_TIME = 1 << 11;
    }
}

/// What bits 1 to 7 mean in version 1. Bit 0 is `INPUT` in a request, and `USED` in a description.
const OLD_FLAGS: [Flags; 7] = [
    Flags::OUTPUT,
    Flags::ACTIVE_LOW,
    Flags::OPEN_DRAIN,
    Flags::OPEN_SOURCE,
    Flags::PULL_UP,
    Flags::PULL_DOWN,
    Flags::NO_PULL,
];

impl Flags {
    fn checked(self) -> Result<Self> {
        let direction = self & (Self::INPUT | Self::OUTPUT);
        let drive = self & (Self::OPEN_DRAIN | Self::OPEN_SOURCE);
        let pull = self & (Self::PULL_UP | Self::PULL_DOWN | Self::NO_PULL);
        let is_valid = Self::all().difference(Self::USED).contains(self)
            && [direction, drive, pull].iter().all(|choice| choice.bits().count_ones() <= 1)
            && (drive.is_empty() || direction == Self::OUTPUT)
            && (pull.is_empty() || !direction.is_empty())
            && (!self.intersects(Self::EDGES) || direction == Self::INPUT);
        match (is_valid, self.intersects(Self::EDGES)) {
            (true, false) => Ok(self),
            // What Linux says of a line that has no interrupt.
            (true, true) => Err(Error::NXIO),
            (false, _) => Err(Error::INVAL),
        }
    }

    /// As a description of version 1 has them.
    pub fn old(self) -> u32 {
        let meanings = (0..).zip([Self::USED].into_iter().chain(OLD_FLAGS));
        meanings.map(|(bit, flag)| u32::from(self.contains(flag)) << bit).sum()
    }
}

/// What some lines are to be.
pub trait Settings {
    /// The flags of line `index` of the request, and whether it starts active if it is an output.
    fn of(&self, index: usize) -> Result<(Flags, bool)>;
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Attribute {
    kind: u32,
    _padding: u32,
    value: u64,
    lines: u64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Config {
    flags: u64,
    attribute_count: u32,
    reserved: [u32; 5],
    attributes: [Attribute; 10],
}

impl Settings for Config {
    fn of(&self, index: usize) -> Result<(Flags, bool)> {
        let given = self.attributes.get(..self.attribute_count as usize);
        let given = given.filter(|_| self.reserved == [0; 5]).ok_or(Error::INVAL)?;
        let [flags, values, debounce] = [1, 2, 3].map(|kind| {
            given.iter().find(|it| it.kind == kind && it.lines >> index & 1 != 0).map(|it| it.value)
        });
        let flags = Flags::from_bits_retain(flags.unwrap_or(self.flags)).checked()?;
        if debounce.is_some_and(|microseconds| microseconds as u32 != 0) {
            return Err(Error::NXIO);
        }
        Ok((flags, values.unwrap_or(0) >> index & 1 != 0))
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct OldConfig {
    flags: u32,
    values: [u8; MAX_LINES],
}

impl Settings for OldConfig {
    fn of(&self, index: usize) -> Result<(Flags, bool)> {
        let bits = u8::try_from(self.flags).map_err(|_| Error::INVAL)?;
        let meanings = (0..).zip([Flags::INPUT].into_iter().chain(OLD_FLAGS));
        let flags = meanings.filter(|(bit, _)| bits >> bit & 1 != 0).map(|(_, flag)| flag);
        Ok((flags.collect::<Flags>().checked()?, self.values[index] != 0))
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Request {
    pub pins: [u32; MAX_LINES],
    pub consumer: Name,
    pub config: Config,
    pub count: u32,
    _event_room: u32,
    pub reserved: [u32; 5],
    _descriptor: i32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct OldRequest {
    pub pins: [u32; MAX_LINES],
    pub config: OldConfig,
    pub consumer: Name,
    pub count: u32,
    _descriptor: i32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ChipInfo {
    pub name: Name,
    pub label: Name,
    pub lines: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct LineInfo {
    pub name: Name,
    pub consumer: Name,
    pub pin: u32,
    pub attribute_count: u32,
    pub flags: u64,
    pub attributes: [u64; 20],
    pub reserved: [u32; 4],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct OldLineInfo {
    pub pin: u32,
    pub flags: u32,
    pub name: Name,
    pub consumer: Name,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Values {
    pub bits: u64,
    pub lines: u64,
}

const fn request(direction: u32, number: u32, bytes: usize) -> u32 {
    direction << 30 | (bytes as u32) << 16 | 0xb4 << 8 | number
}

const fn exchange<T>(number: u32) -> u32 {
    request(3, number, size_of::<T>())
}

pub const CHIP_INFO: u32 = request(2, 0x01, size_of::<ChipInfo>());
pub const LINE_INFO: u32 = exchange::<LineInfo>(0x05);
pub const REQUEST: u32 = exchange::<Request>(0x07);
pub const SET_CONFIG: u32 = exchange::<Config>(0x0d);
pub const GET_VALUES: u32 = exchange::<Values>(0x0e);
pub const SET_VALUES: u32 = exchange::<Values>(0x0f);

pub const OLD_LINE_INFO: u32 = exchange::<OldLineInfo>(0x02);
pub const OLD_REQUEST: u32 = exchange::<OldRequest>(0x03);
pub const OLD_REQUEST_EVENTS: u32 = request(3, 0x04, 48);
pub const OLD_GET_VALUES: u32 = exchange::<[u8; MAX_LINES]>(0x08);
pub const OLD_SET_VALUES: u32 = exchange::<[u8; MAX_LINES]>(0x09);
pub const OLD_SET_CONFIG: u32 = exchange::<(OldConfig, [u32; 4])>(0x0a);
