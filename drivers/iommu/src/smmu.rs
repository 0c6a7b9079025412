//! Arm's SMMUv3, with the first stage of translation. A function's stream is its number on the bus.

use crate::faults::{Access, Fault};
use crate::hardware::{Hardware, Registers, field, lacks, load, physical, store};
use crate::tables::Format;
use mortise_device_tree::{Node, Tree};
use mortise_fallible::Vec;
use mortise_interfaces::iommu::Requester;
use mortise_service::system::{Aperture, Device, Frame};
use mortise_service::{Context, Result};

const REGISTER_BYTES: u64 = 0x2_0000;
const FEATURES: u32 = 0x00;
const SIZES: u32 = 0x04;
const ADDRESSING: u32 = 0x14;
/// This and `INTERRUPTS` are acknowledged in the next word.
const CONTROL: u32 = 0x20;
const ATTRIBUTES: u32 = 0x28;
const OPTIONS: u32 = 0x2c;
const INTERRUPTS: u32 = 0x50;
const STREAMS_BASE: u32 = 0x80;
const STREAMS_SHAPE: u32 = 0x88;
const COMMANDS_BASE: u32 = 0x90;
const COMMANDS_PRODUCED: u32 = 0x98;
const COMMANDS_CONSUMED: u32 = 0x9c;
const EVENTS_BASE: u32 = 0xa0;
const EVENTS_MESSAGE: u32 = 0xb0;
const EVENTS_PRODUCED: u32 = 0x1_00a8;
const EVENTS_CONSUMED: u32 = 0x1_00ac;

// In `CONTROL`. `EVENTS` is in `INTERRUPTS` too.
const TRANSLATE: u32 = 1;
const EVENTS: u32 = 1 << 2;
const COMMANDS: u32 = 1 << 3;

/// Write-back in the inner and the outer caches, and inner shareable: how all RAM is mapped.
const CACHED: u64 = 0b11_01_01;

/// The stream table has two levels, since a frame holds only this many bits' worth of entries.
const LEAF_BITS: u32 = 6;
const STREAM_BITS: u32 = u8::BITS;
const STREAM_WORDS: usize = 8;

/// A queue in one frame. Its counts have one more bit than its indices.
struct Queue {
    frame: Frame,
    index_bits: u32,
    entry_words: usize,
    /// How many entries this side has produced or consumed.
    count: u32,
}

impl Queue {
    fn new(cx: &Context, entry_words: usize, most_bits: u64) -> Result<Self> {
        let index_bits = (512 / entry_words).ilog2().min(most_bits as u32);
        Ok(Self { frame: cx.frame_new()?, index_bits, entry_words, count: 0 })
    }

    fn base(&self) -> u64 {
        physical(self.frame) | u64::from(self.index_bits)
    }

    fn count_mask(&self) -> u32 {
        (2 << self.index_bits) - 1
    }

    /// Counts the next entry, and returns the index of its first word.
    fn advance(&mut self) -> usize {
        let index = self.count % (1 << self.index_bits);
        self.count = (self.count + 1) & self.count_mask();
        index as usize * self.entry_words
    }
}

pub struct Smmu {
    registers: Registers,
    interrupt: Device,
    commands: Queue,
    events: Queue,
    streams: Frame,
    leaves: [Option<Frame>; 1 << (STREAM_BITS - LEAF_BITS)],
    /// The code for the width of physical addresses.
    address_size: u64,
}

/// The SMMU to which the host bridge sends each function of its first bus, by that function's number.
fn find(tree: Tree<'_>) -> Option<Node<'_>> {
    let map = tree.compatible("pci-host-ecam-generic").next()?.property("iommu-map")?;
    let cell = |index: usize| map.as_chunks().0.get(index).copied().map(u32::from_be_bytes);
    let (0, smmu, 0, 256..) = (cell(0)?, cell(1)?, cell(2)?, cell(3)?) else { return None };
    tree.referred(smmu).filter(|node| node.is_compatible("arm,smmu-v3"))
}

fn check(cx: &Context, registers: Registers) -> Result<()> {
    let has = |offset, low, width| Ok(field(registers.read(cx, offset)?.into(), low, width));
    let needs: [(Result<u64>, u64, &str); 6] = [
        (has(FEATURES, 1, 1), 1, "an SMMU with a first stage"),
        (has(FEATURES, 3, 1), 1, "an SMMU with AArch64 tables"),
        (has(FEATURES, 4, 1), 1, "a coherent SMMU"),
        (has(FEATURES, 27, 2), 1, "an SMMU with two levels of stream tables"),
        (has(SIZES, 0, 6), STREAM_BITS.into(), "an SMMU with 256 streams"),
        (has(ADDRESSING, 4, 1), 1, "an SMMU with pages of 4 KiB"),
    ];
    let judge = |(found, least, what): (Result<u64>, _, _)| {
        if found? < least { Err(lacks(cx, what)) } else { Ok(()) }
    };
    needs.into_iter().try_for_each(judge)
}

impl Smmu {
    /// Turns translation on, with no function let through, if the machine has an SMMU.
    pub fn start(cx: &Context) -> Result<Option<Self>> {
        let mut tree = Vec::new();
        tree.resize_with(cx.device_tree([].as_mut_slice().into())?, || 0)?;
        cx.device_tree(tree[..].as_mut().into())?;
        let Some(node) = Tree::new(&tree).and_then(find) else { return Ok(None) };
        let is_for_events = node.strings("interrupt-names").next() == Some(b"eventq");
        let (window, line) = (node.registers().next().zip(node.interrupt()))
            .filter(|_| is_for_events)
            .ok_or_else(|| lacks(cx, "an SMMU whose first interrupt is for events"))?;
        let place = Aperture { address: window.start, bytes: REGISTER_BYTES };
        let registers = Registers(cx.device_new(place)?);
        check(cx, registers)?;
        let sizes = registers.read(cx, SIZES)?.into();
        let mut smmu = Self {
            registers,
            interrupt: cx.interrupt_wired(line.number, line.is_edge)?,
            commands: Queue::new(cx, 2, field(sizes, 21, 5))?,
            events: Queue::new(cx, 4, field(sizes, 16, 5))?,
            streams: cx.frame_new()?,
            leaves: Default::default(),
            // Code 5 is 48 bits, which is all that these tables can name.
            address_size: field(registers.read(cx, ADDRESSING)?.into(), 0, 3).min(5),
        };
        smmu.enable(cx).map(|()| Some(smmu))
    }

    fn switch(&self, cx: &Context, offset: u32, value: u32) -> Result<()> {
        self.registers.write(cx, offset, value)?;
        self.registers.wait(cx, offset + 4, u32::MAX, value)
    }

    fn enable(&mut self, cx: &Context) -> Result<()> {
        const RECORD_UNKNOWN_STREAMS: u32 = 1 << 1;
        /// The processors' invalidations are about other address spaces.
        const IGNORE_BROADCASTS: u32 = 1 << 2;
        const TWO_LEVELS: u32 = 1 << 16;
        self.switch(cx, CONTROL, 0)?;
        self.switch(cx, INTERRUPTS, 0)?;
        for (offset, value) in [
            (STREAMS_BASE, physical(self.streams)),
            (COMMANDS_BASE, self.commands.base()),
            (EVENTS_BASE, self.events.base()),
            (EVENTS_MESSAGE, 0),
        ] {
            self.registers.write_long(cx, offset, value)?;
        }
        for (offset, value) in [
            (ATTRIBUTES, (CACHED << 6 | CACHED) as u32),
            (OPTIONS, RECORD_UNKNOWN_STREAMS | IGNORE_BROADCASTS),
            (STREAMS_SHAPE, TWO_LEVELS | LEAF_BITS << 6 | STREAM_BITS),
            (COMMANDS_PRODUCED, 0),
            (COMMANDS_CONSUMED, 0),
            (EVENTS_PRODUCED, 0),
            (EVENTS_CONSUMED, 0),
        ] {
            self.registers.write(cx, offset, value)?;
        }
        self.switch(cx, CONTROL, COMMANDS | EVENTS)?;
        self.forget(cx)?;
        self.switch(cx, INTERRUPTS, EVENTS)?;
        self.switch(cx, CONTROL, COMMANDS | EVENTS | TRANSLATE)
    }

    /// The part of the stream table that has `stream`, which is made if need be.
    fn leaf(&mut self, cx: &Context, stream: usize) -> Result<Frame> {
        let index = stream >> LEAF_BITS;
        if let Some(leaf) = self.leaves[index] {
            return Ok(leaf);
        }
        let leaf = *self.leaves[index].insert(cx.frame_new()?);
        store(cx, self.streams, index, physical(leaf) | u64::from(LEAF_BITS + 1)).map(|()| leaf)
    }

    /// Makes the context descriptor of a domain.
    fn describe(&self, cx: &Context, number: u8, root: Frame) -> Result<Frame> {
        const LOW_48_BITS: u64 = 16 | 1 << 30;
        const VALID: u64 = 1 << 31;
        const AARCH64: u64 = 1 << 41;
        const RECORD_AND_ABORT: u64 = 0b11 << 45;
        const PRIVATE_NUMBER: u64 = 1 << 47;
        /// The first is cached memory, and the second a device's registers.
        const MEMORY_TYPES: u64 = 0x04ff;
        let settings = LOW_48_BITS | CACHED << 8 | VALID | AARCH64 | RECORD_AND_ABORT;
        let settings =
            settings | self.address_size << 32 | PRIVATE_NUMBER | u64::from(number) << 48;
        let descriptor = cx.frame_new()?;
        for (index, word) in [(0, settings), (1, physical(root)), (3, MEMORY_TYPES)] {
            store(cx, descriptor, index, word)?;
        }
        Ok(descriptor)
    }
}

impl Hardware for Smmu {
    fn format(&self) -> Format {
        const PRESENT: u64 = 0b11;
        const SECOND_TYPE: u64 = 1 << 2;
        const UNPRIVILEGED: u64 = 1 << 6;
        const INNER_SHAREABLE: u64 = 0b11 << 8;
        const ACCESSED: u64 = 1 << 10;
        const NOT_GLOBAL: u64 = 1 << 11;
        let memory = PRESENT | UNPRIVILEGED | INNER_SHAREABLE | ACCESSED | NOT_GLOBAL;
        Format { levels: 4, table: PRESENT, memory, registers: memory | SECOND_TYPE }
    }

    fn translates_messages(&self) -> bool {
        true
    }

    fn interrupt(&self) -> Device {
        self.interrupt
    }

    fn attach(
        &mut self,
        cx: &Context,
        requester: Requester,
        number: u8,
        root: Frame,
    ) -> Result<()> {
        const VALID_FIRST_STAGE: u64 = 0b1011;
        let stream = usize::from(requester.0);
        let (leaf, entry) = (self.leaf(cx, stream)?, stream % (1 << LEAF_BITS) * STREAM_WORDS);
        let descriptor = self.describe(cx, number, root)?;
        store(cx, leaf, entry + 1, CACHED << 2)?;
        store(cx, leaf, entry, physical(descriptor) | VALID_FIRST_STAGE)
    }

    fn forget(&mut self, cx: &Context) -> Result<()> {
        const ALL_STREAMS: [u64; 2] = [0x04, 31];
        const ALL_PAGES: [u64; 2] = [0x30, 0];
        const SYNCHRONISE: [u64; 2] = [0x46, 0];
        // One at a time, which the shortest queue has room for.
        for [first, second] in [ALL_STREAMS, SYNCHRONISE, ALL_PAGES, SYNCHRONISE] {
            let (at, queue) = (self.commands.advance(), &self.commands);
            store(cx, queue.frame, at, first)?;
            store(cx, queue.frame, at + 1, second)?;
            self.registers.write(cx, COMMANDS_PRODUCED, queue.count)?;
            self.registers.wait(cx, COMMANDS_CONSUMED, queue.count_mask(), queue.count)?;
        }
        Ok(())
    }

    fn next_fault(&mut self, cx: &Context) -> Result<Option<Fault>> {
        const OVERFLOWED: u32 = 1 << 31;
        const IS_READ: u64 = 1 << 35;
        let produced = self.registers.read(cx, EVENTS_PRODUCED)?;
        if produced & self.events.count_mask() == self.events.count {
            return Ok(None);
        }
        let at = self.events.advance();
        let word = |index: usize| load(cx, self.events.frame, at + index);
        let head = word(0)?;
        let access = match head as u8 {
            // The four faults of a translation.
            0x10..=0x13 => Access::new(word(2)?, word(1)? & IS_READ != 0),
            kind => Access::Unknown(kind),
        };
        self.registers.write(cx, EVENTS_CONSUMED, produced & OVERFLOWED | self.events.count)?;
        Ok(Some(Fault { requester: (head >> 32) as u16, access }))
    }
}
