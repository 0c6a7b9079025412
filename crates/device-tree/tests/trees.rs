//! Trees shaped like a Raspberry Pi's, whole and damaged.

use mortise_device_tree::{Interrupt, MAX_DEPTH, Tree};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use std::ops::Range;

#[derive(Default)]
struct Builder {
    structure: Vec<u8>,
    strings: Vec<u8>,
}

fn encode(cells: &[u32]) -> Vec<u8> {
    cells.iter().flat_map(|cell| cell.to_be_bytes()).collect()
}

fn wide(range: &Range<u64>) -> [u32; 4] {
    let bytes = range.end - range.start;
    [(range.start >> 32) as u32, range.start as u32, (bytes >> 32) as u32, bytes as u32]
}

impl Builder {
    fn token(mut self, head: &[u32], bytes: &[u8]) -> Self {
        self.structure.extend([&encode(head), bytes].concat());
        self.structure.resize(self.structure.len().next_multiple_of(4), 0);
        // As if an editor had removed something after every token.
        self.structure.extend(encode(&[4]));
        self
    }

    fn begin(self, name: &str) -> Self {
        self.token(&[1], format!("{name}\0").as_bytes())
    }

    fn end(self) -> Self {
        self.token(&[2], &[])
    }

    fn bytes(mut self, name: &str, value: &[u8]) -> Self {
        let offset = self.strings.len() as u32;
        self.strings.extend(format!("{name}\0").bytes());
        self.token(&[3, value.len() as u32, offset], value)
    }

    fn cells(self, name: &str, cells: &[u32]) -> Self {
        self.bytes(name, &encode(cells))
    }

    fn widths(self, address: u32, size: u32) -> Self {
        self.cells("#address-cells", &[address]).cells("#size-cells", &[size])
    }

    fn finish(self, reserved: &[Range<u64>]) -> Vec<u8> {
        let list = encode(&reserved.iter().chain([&(0..0)]).flat_map(wide).collect::<Vec<_>>());
        let Self { structure, strings } = self.token(&[9], &[]);
        let [listed, nodes, names] = [&list, &structure, &strings].map(|block| block.len() as u32);
        let (start, end) = (40 + listed, 40 + listed + nodes);
        let header = [0xd00d_feed, end + names + 4096, start, end, 40, 17, 16, 0, names, nodes];
        [encode(&header), list, structure, strings].concat()
    }
}

#[rustfmt::skip]
fn pi(memory: &[Range<u64>], listed: &[Range<u64>], firmware: &[Range<u64>]) -> Vec<u8> {
    let reg = |ranges: &[Range<u64>]| ranges.iter().flat_map(wide).collect::<Vec<_>>();
    Builder::default().begin("").widths(2, 2).cells("interrupt-parent", &[1])
        .begin("memory@0").bytes("device_type", b"memory\0").cells("reg", &reg(memory)).end()
        .begin("reserved-memory").widths(2, 2).cells("ranges", &[])
            .begin("firmware").cells("reg", &reg(firmware)).end()
            .begin("unused").cells("reg", &[0, 0, 1, 0]).bytes("status", b"disabled\0").end()
        .end()
        .begin("soc").widths(1, 1)
            .cells("ranges", &[0x7e00_0000, 0, 0xfe00_0000, 0x180_0000, 0x4000_0000, 0, 0xff80_0000, 0x80_0000])
            .begin("gic").cells("phandle", &[1]).cells("#interrupt-cells", &[3])
                .bytes("compatible", b"arm,gic-400\0").cells("reg", &[0x4004_1000, 0x1000, 0x5000_0000, 4]).end()
            .begin("off").bytes("compatible", b"arm,pl011\0").bytes("status", b"disabled\0").end()
            .begin("serial").bytes("compatible", b"other\0arm,pl011\0")
                .cells("reg", &[0x7e20_1000, 0x200]).cells("interrupts", &[0, 121, 4]).end()
        .end()
    .end().finish(listed)
}

#[test]
fn an_excerpt_is_a_tree_with_only_the_nodes_that_are_kept() {
    let bytes = pi(&[], &[], &[]);
    let (tree, mut excerpt) = (Tree::new(&bytes).unwrap(), Vec::new());
    let serial = tree.compatible("arm,pl011").next().unwrap();
    let kept = [serial, serial.interrupt_controller().unwrap()];
    let write = |bytes: &[u8]| std::io::Write::write_all(&mut excerpt, bytes);
    tree.excerpt(|node| kept.iter().any(|kept| kept.is_within(node)), write).unwrap();
    let excerpt = Tree::new(&excerpt).unwrap();
    let copy = excerpt.compatible("arm,pl011").next().unwrap();
    assert_eq!(
        (copy.registers().next(), copy.interrupt()),
        (serial.registers().next(), serial.interrupt())
    );
    assert_eq!(excerpt.nodes().count(), ["", "soc", "gic", "serial"].len());
}

#[test]
fn a_device_is_found_at_the_address_that_the_processor_uses() {
    let bytes = pi(&[], &[], &[]);
    assert_eq!(Tree::extent(bytes.first_chunk().unwrap()), Some(bytes.len()));
    let tree = Tree::new(&bytes).unwrap();
    let [serial] = tree.compatible("arm,pl011").collect::<Vec<_>>()[..] else { panic!() };
    assert_eq!(serial.registers().next(), Some(0xfe20_1000..0xfe20_1200));
    assert_eq!(serial.interrupt(), Some(Interrupt { number: 121, is_edge: false }));
    let gic: Vec<_> = tree.referred(1).unwrap().registers().map(|range| range.start).collect();
    assert_eq!(gic, [0xff84_1000], "its second range is outside the bus");
}

#[test]
fn eight_gibibytes_come_in_pieces_around_the_firmware() {
    let memory = [0..0x3b40_0000, 0x4000_0000..0xfc00_0000, 1 << 32..2 << 32];
    let bytes = pi(&memory, &[0..0x1000, 0x800..0x2000], &[0x3b00_0000..0x3f00_0000, 9..9]);
    let free: Vec<_> = Tree::new(&bytes).unwrap().free_memory().collect();
    assert_eq!(free, [0x2000..0x3b00_0000, memory[1].clone(), memory[2].clone()]);
}

#[test]
fn nodes_that_are_too_deep_are_left_out() {
    let deep = (0..100).fold(Builder::default(), |tree, _| tree.begin("deep"));
    let bytes = (0..99).fold(deep, |tree, _| tree.end()).begin("last").end().end().finish(&[]);
    let tree = Tree::new(&bytes).unwrap();
    assert_eq!(tree.nodes().count(), MAX_DEPTH + 1);
    assert!(tree.top("last").is_some());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn memory_is_free_exactly_where_it_is_not_reserved(holes in vec((0..70u64, 1..20u64), 0..5)) {
        let holes: Vec<_> = holes.into_iter().map(|(start, bytes)| start..start + bytes).collect();
        let bytes = pi(&[4..30, 30..60], &holes, &[]);
        let free: Vec<_> = Tree::new(&bytes).unwrap().free_memory().flatten().collect();
        let expected = (4..60).filter(|at| !holes.iter().any(|hole| hole.contains(at)));
        prop_assert_eq!(free, expected.collect::<Vec<_>>());
    }

    #[test]
    fn damage_never_gives_an_empty_range(damage in vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let mut bytes = pi(&[0..100, 200..300], &[10..20, 30..40], &[50..60, 70..80]);
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        if let Some(tree) = Tree::new(&bytes) {
            tree.nodes().for_each(|node| _ = (node.registers().count(), node.interrupt()));
            prop_assert!(tree.free_memory().all(|range| !range.is_empty()));
        }
    }
}
