//! A PCI function's configuration space. Nothing that a device answers is trusted.

use mortise_interfaces::bus::{BarRange, PciId};
use mortise_service::system::Aperture;
use mortise_service::{Error, PAGE_BYTES, Result};

const IDENTITY: u8 = 0x00;
const COMMAND: u8 = 0x04;
const HEADER: u8 = 0x0c;
const FIRST_BAR: u8 = 0x10;
const EXPANSION_ROM: u8 = 0x30;
const CAPABILITIES: u8 = 0x34;
const INTERRUPT: u8 = 0x3c;

const DECODE_MEMORY: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
/// The half of the command word that is not status, whose bits a write of one would clear.
const COMMAND_BITS: u32 = 0xffff;
const HAS_CAPABILITIES: u32 = 1 << 20;

/// As many capabilities as fit after the header.
const MAX_CAPABILITIES: usize = 48;

/// The first 256 bytes of a function's configuration, by aligned words.
pub trait Configuration {
    fn read(&self, offset: u8) -> Result<u32>;
    fn write(&self, offset: u8, value: u32) -> Result<()>;
}

/// What each base address register maps, if it is memory.
pub type Bars = [Option<Aperture>; 6];

/// How many functions to look for in the slot whose first function this is.
pub fn function_count(first: &impl Configuration) -> Result<u8> {
    const SEVERAL: u32 = 1 << 23;
    let header = first.read(HEADER)?;
    Ok(if header != u32::MAX && header & SEVERAL != 0 { 8 } else { 1 })
}

/// What the function is, unless it is absent or a bridge to another bus.
pub fn endpoint(function: &impl Configuration) -> Result<Option<PciId>> {
    let identity = function.read(IDENTITY)?;
    let id = PciId { vendor: identity as u16, device: (identity >> 16) as u16 };
    Ok((id.vendor != u16::MAX && function.read(HEADER)? >> 16 & 0x7f == 0).then_some(id))
}

/// Takes an aligned part of `room`. No two devices share a page.
fn allot(room: &mut Aperture, bytes: u64) -> Option<u64> {
    let bytes = bytes.max(PAGE_BYTES as u64);
    let start = room.address.checked_next_multiple_of(bytes)?;
    let taken = start.checked_add(bytes)? - room.address;
    *room = Aperture { address: start + bytes, bytes: room.bytes.checked_sub(taken)? };
    Some(start)
}

/// Measures the function's registers, and puts them in `room` if the firmware has not placed them.
/// Those that do not fit are left out.
pub fn place_bars(function: &impl Configuration, room: &mut Option<Aperture>) -> Result<Bars> {
    const PORTS: u32 = 1;
    const WIDE: u32 = 1 << 2;
    let command = function.read(COMMAND)? & COMMAND_BITS;
    function.write(COMMAND, command & !DECODE_MEMORY)?;
    let (mut bars, mut indices) = (Bars::default(), 0..6);
    while let Some(index) = indices.next() {
        let low = FIRST_BAR + 4 * index;
        let flags = function.read(low)?;
        let is_wide = flags & (PORTS | WIDE) == WIDE;
        if flags & PORTS != 0 || (is_wide && indices.next().is_none()) {
            continue;
        }
        let read = || {
            Ok::<_, Error>(
                u64::from(function.read(low)? & !0xf)
                    | if is_wide { u64::from(function.read(low + 4)?) << 32 } else { 0 },
            )
        };
        let write = |address: u64| {
            function.write(low, address as u32)?;
            if is_wide { function.write(low + 4, (address >> 32) as u32) } else { Ok(()) }
        };
        let placed = read()?;
        // The address bits that do not stick are those within the registers.
        write(u64::MAX)?;
        let bytes = 1u64.checked_shl(read()?.trailing_zeros());
        let address =
            bytes.and_then(|bytes| room.as_mut().map_or(Some(placed), |room| allot(room, bytes)));
        write(address.unwrap_or(placed))?;
        let aperture = address.zip(bytes).map(|(address, bytes)| Aperture { address, bytes });
        bars[usize::from(index)] =
            aperture.filter(|bar| bar.address != 0 && bar.address.checked_add(bar.bytes).is_some());
    }
    function.write(COMMAND, command).map(|()| bars)
}

/// Lets the function answer at its registers, and reach memory.
pub fn enable(function: &impl Configuration) -> Result<()> {
    function.write(COMMAND, function.read(COMMAND)? & COMMAND_BITS | DECODE_MEMORY | BUS_MASTER)
}

/// Keeps the function from starting any more DMA, or sending interrupts.
pub fn cut_off(function: &impl Configuration) -> Result<()> {
    function.write(COMMAND, function.read(COMMAND)? & COMMAND_BITS & !BUS_MASTER)
}

/// What the firmware says of a function's interrupt pin.
#[derive(Clone, Copy)]
pub struct Wiring {
    /// From 1 to 4.
    pub pin: u8,
    /// On a PC, its ISA interrupt.
    pub line: u8,
}

pub fn wiring(function: &impl Configuration) -> Result<Wiring> {
    match function.read(INTERRUPT)?.to_le_bytes() {
        [line, pin @ 1..=4, ..] => Ok(Wiring { pin, line }),
        _ => Err(Error::OPNOTSUPP),
    }
}

/// The words that a driver may not change: where the function's registers and its pin are.
pub struct Placed([(u8, u32); 8]);

impl Placed {
    pub fn read(function: &impl Configuration) -> Result<Self> {
        let mut words = [0, 4, 8, 12, 16, 20, EXPANSION_ROM - FIRST_BAR, INTERRUPT - FIRST_BAR]
            .map(|offset| (FIRST_BAR + offset, 0));
        words.iter_mut().try_for_each(|(at, word)| function.read(*at).map(|it| *word = it))?;
        Ok(Self(words))
    }

    /// What is written, at its place in the word, when a driver asks for `value` at `offset`.
    pub fn filter(&self, offset: u8, value: u32, may_reach_memory: bool) -> u32 {
        match self.0.iter().find(|(at, _)| *at == offset & !3) {
            Some((_, word)) => word >> (offset % 4 * 8),
            None if offset == COMMAND && !may_reach_memory => value & !BUS_MASTER,
            None => value,
        }
    }
}

/// The next capability of type `kind`. A list that does not end gives `IO`.
pub fn capability(
    function: &impl Configuration,
    kind: u8,
    after: Option<u8>,
) -> Result<Option<u8>> {
    if function.read(COMMAND)? & HAS_CAPABILITIES == 0 {
        return Ok(None);
    }
    let (mut next, mut passed, mut found) =
        (function.read(CAPABILITIES)? as u8, after.is_none(), None);
    for _ in 0..=MAX_CAPABILITIES {
        let at @ 0x40.. = next & !3 else { return Ok(found) };
        let [its_kind, following, ..] = function.read(at)?.to_le_bytes();
        found = found.or((passed && its_kind == kind).then_some(at));
        (next, passed) = (following, passed || after == Some(at));
    }
    Err(Error::IO)
}

/// A function's MSI-X capability.
pub struct MessageTable {
    at: u8,
    pub first_entry: BarRange,
}

impl MessageTable {
    pub fn find(function: &impl Configuration) -> Result<Self> {
        const MSI_X: u8 = 0x11;
        let at = capability(function, MSI_X, None)?.ok_or(Error::OPNOTSUPP)?;
        let table = function.read(at.checked_add(4).ok_or(Error::IO)?)?;
        Ok(Self {
            at,
            first_entry: BarRange { bar: table as u8 & 7, offset: table & !7, bytes: 16 },
        })
    }

    pub fn enable(&self, function: &impl Configuration) -> Result<()> {
        const ENABLED: u32 = 1 << 31;
        const ALL_MASKED: u32 = 1 << 30;
        function.write(self.at, function.read(self.at)? & !ALL_MASKED | ENABLED)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;
    use core::cell::Cell;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    /// Each word, and the bits of it that can be written.
    struct Model([(Cell<u32>, u32); 64]);

    impl Model {
        fn new(words: impl IntoIterator<Item = (u8, u32, u32)>) -> Self {
            let mut model = Self(core::array::from_fn(|_| Default::default()));
            for (offset, value, writable) in words {
                model.0[usize::from(offset / 4)] = (Cell::new(value), writable);
            }
            model
        }
    }

    impl Configuration for Model {
        fn read(&self, offset: u8) -> Result<u32> {
            Ok(self.0[usize::from(offset / 4)].0.get())
        }

        fn write(&self, offset: u8, value: u32) -> Result<()> {
            let (word, writable) = &self.0[usize::from(offset / 4)];
            word.update(|old| old & !writable | value & writable);
            Ok(())
        }
    }

    fn aperture(address: u64, bytes: u64) -> Option<Aperture> {
        Some(Aperture { address, bytes })
    }

    #[test]
    fn registers_are_placed_aligned_and_on_pages_of_their_own() {
        let function =
            Model::new([(0x10, 1, !0x3f), (0x14, 0, !0xff), (0x20, 0xc, !0x3fff), (0x24, 0, !0)]);
        let mut room = aperture(0x1000_0000, 0x10_0000);
        let bars = place_bars(&function, &mut room).unwrap();
        assert_eq!(
            bars,
            [None, aperture(0x1000_0000, 0x100), None, None, aperture(0x1000_4000, 0x4000), None]
        );
        assert_eq!(
            [0x14, 0x20, 0x24].map(|at| function.read(at).unwrap()),
            [0x1000_0000, 0x1000_400c, 0]
        );
        assert_eq!(room, aperture(0x1000_8000, 0xf_8000));
    }

    #[test]
    fn what_the_firmware_placed_stays_where_it_is() {
        let function = Model::new([(COMMAND, 3, 7), (0x10, 0xfebd_1000, !0xfff)]);
        assert_eq!(place_bars(&function, &mut None).unwrap()[0], aperture(0xfebd_1000, 0x1000));
        assert_eq!([COMMAND, 0x10].map(|at| function.read(at).unwrap()), [3, 0xfebd_1000]);
    }

    #[test]
    fn a_driver_can_neither_move_its_registers_nor_end_a_cut_off() {
        let placed = Placed::read(&Model::new([(0x14, 0xfebd_1000, !0xfff)])).unwrap();
        assert_eq!([0x14, 0x16].map(|at| placed.filter(at, 0, true)), [0xfebd_1000, 0xfebd]);
        assert_eq!([true, false].map(|may| placed.filter(COMMAND, 6, may)), [6, 2]);
        assert_eq!(placed.filter(0x50, 7, false), 7);
    }

    #[test]
    fn capabilities_come_in_the_lists_order_and_a_loop_is_an_error() {
        let list = |last_next: u32| {
            let head = [(COMMAND, HAS_CAPABILITIES, 0), (CAPABILITIES, 0x70, 0)];
            Model::new(head.into_iter().chain([
                (0x70, 0x5009, 0),
                (0x50, 0x4011, 0),
                (0x40, last_next << 8 | 9, 0),
            ]))
        };
        let found = [None, Some(0x70), Some(0x40)].map(|after| capability(&list(0), 9, after));
        assert_eq!(found, [Ok(Some(0x70)), Ok(Some(0x40)), Ok(None)]);
        assert_eq!(capability(&list(0x70), 9, None), Err(Error::IO));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_device_gets_addresses_outside_the_room(words in prop::collection::vec((any::<u32>(), 0..32u32), 64)) {
            let function = Model::new((0..=u8::MAX).step_by(4).zip(words).map(|(at, (word, low))| (at, word & 0xf, !0 << low)));
            let mut end = 0x1000_0000;
            for bar in place_bars(&function, &mut aperture(end, 0x1000_0000)).unwrap().into_iter().flatten() {
                prop_assert!(bar.address >= end && bar.address.is_multiple_of(bar.bytes));
                end = bar.address + bar.bytes;
            }
            prop_assert!(end <= 0x2000_0000);
        }
    }
}
