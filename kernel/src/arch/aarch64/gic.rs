//! Interrupts and time: a GICv2 and the virtual timer. The secure world leaves both alone.

use super::secure;
use crate::clock::{self, Ratio};
use crate::cpu::Core;
use crate::memory::PhysAddr;
use crate::sync::SpinLock;
use crate::trap::Interrupt;
use aarch64_cpu::asm::barrier::{self, ISHST, SY};
use aarch64_cpu::registers::{
    CNTFRQ_EL0, CNTV_CTL_EL0, CNTV_CVAL_EL0, CNTVCT_EL0, Readable, Writeable,
};
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use spin::Once;

const KICK: u32 = 0;
const TIMER: u32 = 27;
const FIRST_SHARED: u32 = 32;
const FIRST_SPECIAL: u32 = 1020;

/// A block of registers.
struct Block(AtomicU64);

static DISTRIBUTOR: Block = Block(AtomicU64::new(0));
const CONTROL: u32 = 0x000;
const KIND: u32 = 0x004;
const SET_ENABLE: u32 = 0x100;
const CLEAR_ENABLE: u32 = 0x180;
const TARGETS: u32 = 0x800;
const TRIGGERS: u32 = 0xc00;
const SEND: u32 = 0xf00;

/// Each core sees its own here. It has a `CONTROL` too.
static INTERFACE: Block = Block(AtomicU64::new(0));
const PRIORITY_MASK: u32 = 0x04;
const ACKNOWLEDGE: u32 = 0x0c;
const END: u32 = 0x10;

/// Where devices send messages, and the lines that are left for them.
static MESSAGES: SpinLock<(u64, Range<u32>)> = SpinLock::new((0, 0..0));

/// All the lines of messages.
static MESSAGE_LINES: Once<Range<u32>> = Once::new();

static TICKS_PER_NANOSECOND: Ratio = Ratio::new();

impl Block {
    fn register(&self, offset: u32) -> *mut u32 {
        (self.0.load(Relaxed) + u64::from(offset)) as *mut u32
    }

    fn read(&self, offset: u32) -> u32 {
        // SAFETY: `init_machine` was given the block's mapping, and the offsets are this file's.
        unsafe { self.register(offset).read_volatile() }
    }

    fn write(&self, offset: u32, value: u32) {
        // SAFETY: as above.
        unsafe { self.register(offset).write_volatile(value) }
    }
}

pub fn init_machine([distributor, interface]: [u64; 2], date: Duration) {
    DISTRIBUTOR.0.store(distributor, Relaxed);
    INTERFACE.0.store(interface, Relaxed);
    DISTRIBUTOR.write(CONTROL, 1);
    TICKS_PER_NANOSECOND.set_ticks_per_nanosecond(CNTFRQ_EL0.get());
    clock::init(CNTFRQ_EL0.get(), date);
}

/// Takes note of a GICv2m frame, which turns messages into shared interrupts.
pub fn init_messages(physical: PhysAddr, mapped: u64) {
    const LINES: u32 = 0x08;
    const RAISE: u64 = 0x40;
    let lines = Block(mapped.into()).read(LINES);
    let (first, count) = (lines >> 16 & 0x3ff, lines & 0x3ff);
    *MESSAGES.lock() =
        (physical.0 + RAISE, MESSAGE_LINES.call_once(|| first..first + count).clone());
}

/// The caller's bit in target lists. A controller with one core reports none.
fn own_target() -> u32 {
    (DISTRIBUTOR.read(TARGETS) & 0xff).max(1)
}

pub fn init_core(core: &Core) {
    /// The firmware's choice of whether the chip's older controller may go around this one.
    const BYPASS: u32 = 0x1e0;
    core.arch.gic_target.store(own_target().into(), Relaxed);
    DISTRIBUTOR.write(SET_ENABLE, 1 << KICK | 1 << TIMER);
    INTERFACE.write(PRIORITY_MASK, 0xff);
    INTERFACE.write(CONTROL, INTERFACE.read(CONTROL) & BYPASS | 1);
}

/// Keeps interrupts from waking a core that has halted.
pub fn stop_core() {
    if INTERFACE.0.load(Relaxed) != 0 {
        INTERFACE.write(CONTROL, 0);
    }
}

#[inline]
pub fn counter() -> u64 {
    barrier::isb(SY);
    CNTVCT_EL0.get()
}

/// Has the core's timer fire once, after `delay`.
pub fn set_timer(delay: Duration) {
    if secure::is_here() {
        return;
    }
    CNTV_CVAL_EL0
        .set(counter().saturating_add(TICKS_PER_NANOSECOND.of(delay.as_nanos() as u64) + 1));
    CNTV_CTL_EL0.write(CNTV_CTL_EL0::ENABLE::SET);
}

pub fn kick(core: &Core) {
    if secure::is_here() {
        return;
    }
    barrier::dsb(ISHST);
    DISTRIBUTOR.write(SEND, (core.arch.gic_target.load(Relaxed) as u32) << 16 | KICK);
}

/// A device's interrupt. Unless it is a message, it is masked each time that it fires.
#[derive(Clone, Copy, PartialEq)]
pub struct Line(u32);

impl Line {
    /// Shared interrupt `number`, as a device tree counts them.
    pub fn shared(number: u32) -> Self {
        Self(FIRST_SHARED + number)
    }

    /// An unused line, with the address and the data of the message that raises it.
    pub fn for_messages() -> Option<(Self, u64, u32)> {
        let (address, lines) = &mut *MESSAGES.lock();
        let line = lines.next()?;
        Self(line).prepare(true);
        Some((Self(line), *address, line))
    }

    /// Sets shared interrupt `number` up, if the controller has it.
    pub fn wired(number: u32, is_edge: bool) -> Option<Self> {
        let lines = ((DISTRIBUTOR.read(KIND) & 0x1f) + 1) * 32;
        let line =
            (number < lines.min(FIRST_SPECIAL) - FIRST_SHARED).then(|| Self::shared(number))?;
        let _changing = MESSAGES.lock();
        line.prepare(is_edge);
        Some(line)
    }

    /// The caller has locked [`MESSAGES`], since lines share these registers.
    fn prepare(self, is_edge: bool) {
        let (triggers, edge) = (TRIGGERS + self.0 / 16 * 4, 2 << (self.0 % 16 * 2));
        DISTRIBUTOR
            .write(triggers, DISTRIBUTOR.read(triggers) & !edge | if is_edge { edge } else { 0 });
        self.route();
    }

    /// Sends the line to the caller's core.
    pub fn route(self) {
        let (targets, shift) = (TARGETS + self.0 / 4 * 4, self.0 % 4 * 8);
        DISTRIBUTOR
            .write(targets, DISTRIBUTOR.read(targets) & !(0xff << shift) | own_target() << shift);
    }

    fn set_bit(self, registers: u32) {
        DISTRIBUTOR.write(registers + self.0 / 32 * 4, 1 << (self.0 % 32));
    }

    pub fn unmask(self) {
        self.set_bit(SET_ENABLE);
    }
}

pub fn acknowledge() -> Interrupt {
    if secure::is_here() {
        return secure::interrupt();
    }
    let ticket = INTERFACE.read(ACKNOWLEDGE);
    let interrupt = match ticket & 0x3ff {
        FIRST_SPECIAL.. => return Interrupt::Kick,
        TIMER => {
            CNTV_CTL_EL0.set(0);
            Interrupt::Timer
        }
        number @ FIRST_SHARED.. => {
            if !MESSAGE_LINES.get().is_some_and(|lines| lines.contains(&number)) {
                Line(number).set_bit(CLEAR_ENABLE);
            }
            Interrupt::Device(Line(number))
        }
        _ => Interrupt::Kick,
    };
    // The source is quiet, and what another core wrote before its kick is seen, from here on.
    barrier::dsb(SY);
    barrier::isb(SY);
    INTERFACE.write(END, ticket);
    interrupt
}
