//! `tee` on the host, given messages and device trees of any shape.

#![allow(clippy::disallowed_types, reason = "proptest uses the collections of `std`")]

use mortise_secure::{Monitor, Words};
use mortise_service::system::Aperture;
use mortise_service::{Context, Identity, Remote, Service};
use mortise_ta::Parameter::{MemoryInOut, MemoryOut};
use mortise_ta::{Client, Failure, Host, Parameters, Result, TrustedApplication};
use mortise_tee::{Application, Peers, Server};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use zerocopy::IntoBytes;

const START: u64 = 0x4020_0000;
const BYTES: u64 = 1024;
/// Messages are before this, and well-formed buffers after.
const BUFFERS: usize = 256;
const PAINT: u8 = 0xaa;

/// Paints all the memory that goes back, and claims the size that the command says, if any.
struct Painter;

impl TrustedApplication for Painter {
    type Peers = ();
    type Session = ();

    fn new((): ()) -> Self {
        Self
    }

    fn open(&mut self, _: &Context, _: Client, _: &mut Parameters<'_>) -> Result<()> {
        Ok(())
    }

    fn invoke(
        &mut self,
        _: &Context,
        (): &mut (),
        claim: u32,
        all: &mut Parameters<'_>,
    ) -> Result<()> {
        for parameter in all {
            if let MemoryOut(buffer) | MemoryInOut(buffer) = parameter {
                buffer.bytes.fill(PAINT);
                buffer.size += claim as usize;
            }
        }
        Ok(())
    }
}

/// A TEE with session 1 open.
struct Rig(Context, Server);

type Memory = [u8; BYTES as usize];

fn message(command: u32, function: u32, parameters: &[[u64; 4]]) -> Memory {
    let header = [command, function, 1, 0, 0, 0, 0, parameters.len() as u32];
    let bytes = header.as_bytes().iter().chain(parameters.as_bytes());
    let mut memory = [0; _];
    memory.iter_mut().zip(bytes).for_each(|(slot, byte)| *slot = *byte);
    memory
}

fn result(memory: &Memory) -> u32 {
    u32::from_le_bytes(*memory[20..].first_chunk().unwrap())
}

impl Rig {
    fn new() -> Self {
        let cx = mortise_testkit::Machine::new().context(Identity::default());
        let painter = Box::leak(Box::from(Host::<Painter>::start(&cx, ()).unwrap()));
        let applications = Box::leak(Box::from([Application::new([0; 16], 1, painter)]));
        let shared = Aperture { address: START, bytes: BYTES };
        let peers = Peers { vault: const { &Remote::new(0) }, applications, shared };
        let rig = Self(cx, Server::start(&cx, peers).unwrap());
        assert_eq!(result(&rig.call(START, message(0, 0, &[[0x101, 0, 0, 0]; 2])).1), 0);
        rig
    }

    fn call(&self, address: u64, before: Memory) -> (u32, Memory) {
        let (call, mut after) =
            (Words(0x3200_0004, (address >> 32) as u32, address as u32, 0), before);
        let answer = self.1.call(&self.0, call, before[..].into(), after.as_mut_slice().into());
        (answer.unwrap().0, after)
    }
}

fn address() -> impl Strategy<Value = u64> {
    prop_oneof![8 => START + BUFFERS as u64..START + BYTES + 8, 1 => 1..START, 1 => u64::MAX - 64..]
}

fn size() -> impl Strategy<Value = u64> {
    prop_oneof![8 => 0..200u64, 1 => any::<u64>(), 1 => u64::MAX - START - BYTES..]
}

/// An empty root with a property, and an empty `/firmware` or `/anything`.
fn tree(child: &[u8; 8]) -> [u8; 512] {
    let header = [0xd00d_feed, 110, 56, 108, 40, 17, 16, 0, 2, 52, 0, 0, 0, 0];
    let [first, second] = [0, 4].map(|at| u32::from_be_bytes(*child[at..].first_chunk().unwrap()));
    let structure = [1, 0, 3, 4, 0, 7, 1, first, second, 0, 2, 2, 9, u32::from(b'x') << 24];
    let mut bytes = header.into_iter().chain(structure).flat_map(u32::to_be_bytes);
    core::array::from_fn(|_| bytes.next().unwrap_or(0))
}

#[test]
fn the_device_tree_gains_the_tee_and_its_reservation() {
    for child in [b"firmware", b"anything"] {
        let (Rig(cx, tee), mut new) = (Rig::new(), [0; 512]);
        tee.boot(&cx, tree(child)[..].into(), new.as_mut_slice().into()).unwrap();
        let new = fdt::Fdt::new(&new).unwrap();
        let node = new.find_node("/firmware/optee").unwrap();
        assert_eq!(node.property("method").unwrap().value, b"smc\0");
        assert_eq!(new.all_nodes().filter(|node| node.name == "firmware").count(), 1);
        assert_eq!(new.root().property("x").unwrap().as_usize(), Some(7));
        let reserved = new.memory_reservations().map(|it| (it.address() as u64, it.size() as u64));
        assert!(reserved.eq([(START, BYTES)]));
    }
}

#[test]
fn a_closed_session_is_gone() {
    let rig = Rig::new();
    assert_eq!(result(&rig.call(START, message(2, 0, &[])).1), 0);
    assert_eq!(result(&rig.call(START, message(1, 0, &[])).1), Failure::BAD_PARAMETERS.0.get());
}

/// An input is the shared memory, and its last two bytes say where the message is.
#[test]
fn fuzzed_messages_get_an_answer() {
    let buffer = [11, START + BUFFERS as u64, 64, 0];
    let samples = [
        message(0, 0, &[[0x101, 0, 0, 0], [0x101, 0, 0, 0], buffer]),
        message(1, 0, &[[3, 1, 2, 3], buffer]),
        message(2, 0, &[]),
    ];
    mortise_testkit::fuzz(&samples.map(Vec::from), 20_000, |input| {
        let before: Memory = core::array::from_fn(|at| input.get(at).copied().unwrap_or(0));
        let offset = u16::from_le_bytes(*before.last_chunk().unwrap());
        let (answer, after) = Rig::new().call(START + u64::from(offset), before);
        assert!(answer == 0 || after == before, "a call that was refused has changed memory");
    });
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn exactly_the_outputs_of_a_sound_request_are_written(
        parameters in prop::collection::vec((prop::sample::select(&[0, 1, 3, 5, 9, 10, 11, 0x20a][..]), address(), size()), 0..6),
        claim in 0..2u32,
    ) {
        let is_sound = parameters.len() <= 4 && parameters.iter().all(|&(kind, address, size)| match kind {
            9..=11 => address >= START && address.checked_add(size).is_some_and(|end| end <= START + BYTES),
            _ => kind <= 3,
        });
        let is_output = |at| parameters.iter().any(|&(kind, address, size)| kind >= 10 && (address..address + size).contains(&at));
        let raw = parameters.iter().map(|&(kind, a, b)| [kind, a, b, 0]).collect::<Box<[_]>>();
        let (status, after) = Rig::new().call(START, message(1, claim, &raw));
        prop_assert_eq!((status, result(&after)), (0, if is_sound { 0 } else { Failure::BAD_PARAMETERS.0.get() }));
        for (at, &byte) in (START..).zip(&after).skip(BUFFERS) {
            prop_assert_eq!(byte, if is_sound && claim == 0 && is_output(at) { PAINT } else { 0 });
        }
    }

    #[test]
    fn a_message_is_answered_only_if_it_is_all_shared(at in address(), header in any::<[u8; 28]>(), count in 0..7u8) {
        let (mut memory, offset) = ([0; _], at.wrapping_sub(START));
        let bytes = header.into_iter().chain([count]);
        memory.iter_mut().skip(offset as usize).zip(bytes).for_each(|(slot, byte)| *slot = byte);
        let (status, after) = Rig::new().call(at, memory);
        if offset <= BYTES - 32 * (1 + u64::from(count)) {
            prop_assert_eq!(status, 0);
        } else {
            prop_assert_eq!((status, after), (4, memory));
        }
    }

    #[test]
    fn a_damaged_tree_is_refused_or_gains_the_tee(index in 0..110usize, byte: u8) {
        let (Rig(cx, tee), mut old, mut new) = (Rig::new(), tree(b"firmware"), [0; 512]);
        old[index] = byte;
        let is_done = tee.boot(&cx, old[..].into(), new.as_mut_slice().into()).is_ok();
        prop_assert_eq!(new.windows(15).any(|text| text == b"linaro,optee-tz"), is_done);
    }
}
