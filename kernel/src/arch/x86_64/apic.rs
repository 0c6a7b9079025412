//! Interrupts and time: the local x2APIC, the I/O APIC and the time-stamp counter.

use super::acpi;
use crate::clock::{self, Ratio};
use crate::cpu::Core;
use crate::memory::{PAGE, PhysAddr, window};
use crate::sync::SpinLock;
use crate::trap::Interrupt;
use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU16};
use core::time::Duration;
use mortise_service::Result;
use x86_64::instructions::port::Port;
use x86_64::registers::model_specific::Msr;

const TIMER_VECTOR: u8 = 32;
const KICK_VECTOR: u8 = 33;
const FIRST_LINE_VECTOR: u8 = 34;
const SPURIOUS_VECTOR: u8 = 127;

const X2APIC_MODE: u64 = 1 << 10;
const ENABLED: u64 = 1 << 11;
const DIVIDE_BY_ONE: u64 = 0b1011;

#[derive(Clone, Copy)]
#[repr(u32)]
enum Register {
    Base = 0x1b,
    EndOfInterrupt = 0x80b,
    Spurious = 0x80f,
    Command = 0x830,
    Timer = 0x832,
    LegacyPin = 0x835,
    InitialCount = 0x838,
    CurrentCount = 0x839,
    Divide = 0x83e,
}

impl Register {
    fn read(self) -> u64 {
        // SAFETY: reading the APIC has no effect.
        unsafe { Msr::new(self as u32).read() }
    }

    fn write(self, value: u64) {
        // SAFETY: the APIC's registers touch no memory, and every vector has a handler.
        unsafe { Msr::new(self as u32).write(value) }
    }
}

static TIMER_TICKS_PER_NANOSECOND: Ratio = Ratio::new();
/// The address of the I/O APIC's selector. Its window is 16 bytes on.
static IO_APIC: SpinLock<u64> = SpinLock::new(0);
/// The ISA interrupts that are level-triggered, one bit each.
static LEVELS: AtomicU16 = AtomicU16::new(0);

const MASKED: u32 = 1 << 16;
const ISA_LINES: u8 = 16;

pub fn init_core() {
    const SOFTWARE_ENABLE: u64 = 1 << 8;
    Register::Base.write(Register::Base.read() | ENABLED | X2APIC_MODE);
    Register::Spurious.write(SOFTWARE_ENABLE | u64::from(SPURIOUS_VECTOR));
    Register::LegacyPin.write(MASKED.into());
    Register::Divide.write(DIVIDE_BY_ONE);
    Register::Timer.write(TIMER_VECTOR.into());
}

#[inline]
pub fn counter() -> u64 {
    // SAFETY: every x86_64 processor has the counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Measures the rates of the counter and of the APIC's timer against ACPI's, whose rate is fixed.
///
/// It uses the APIC's older, memory-mapped form: while QEMU counts instructions, it aborts on a
/// read of the timer's count through its MSR.
fn calibrate() -> Result<(u64, u64)> {
    const REFERENCE_HERTZ: u64 = 3_579_545;
    const REFERENCE_MASK: u32 = 0xff_ffff;
    const REFERENCE_TICKS: u32 = 16_000;
    let base = Register::Base.read();
    if base & X2APIC_MODE != 0 {
        Register::Base.write(base & !(ENABLED | X2APIC_MODE));
        Register::Base.write(base & !X2APIC_MODE);
    }
    let page = window::map_device(PhysAddr(base).page())?;
    let mapped = |register: Register| (page + (register as u64 & 0xff) * 16) as *mut u32;
    // SAFETY: the APIC is mapped there, and its timer's interrupt is still masked.
    let write = |register, value| unsafe { mapped(register).write_volatile(value) };
    // SAFETY: as above.
    let timer = || u64::from(unsafe { mapped(Register::CurrentCount).read_volatile() });
    write(Register::Divide, DIVIDE_BY_ONE as u32);
    // SAFETY: reading the timer has no effect.
    let reference = || unsafe { Port::<u32>::new(acpi::machine().timer_port).read() };
    // A virtual core can be paused at any moment, so the quickest of several readings is taken.
    let sample = || {
        let timed = |_| {
            let (before, reference, timer) = (counter(), reference(), timer());
            (counter() - before, before, reference, timer)
        };
        (0..8).map(timed).min().unwrap_or_default()
    };
    loop {
        write(Register::InitialCount, u32::MAX);
        let (_, counter_start, reference_start, timer_start) = sample();
        let since_start = |now: u32| now.wrapping_sub(reference_start) & REFERENCE_MASK;
        while since_start(reference()) < REFERENCE_TICKS {}
        let (_, counter_end, reference_end, timer_end) = sample();
        write(Register::InitialCount, 0);
        // A pause long enough to run the timer out could have wrapped the reference too.
        if timer_end != 0 {
            let hertz =
                |ticks: u64| ticks * REFERENCE_HERTZ / u64::from(since_start(reference_end));
            return Ok((hertz(counter_end - counter_start), hertz(timer_start - timer_end)));
        }
    }
}

pub fn init_machine(date: Duration) -> Result<()> {
    for legacy_controller_mask in [0x21, 0xa1] {
        // SAFETY: it silences the 8259s, which nothing uses.
        unsafe { Port::<u8>::new(legacy_controller_mask).write(0xff) };
    }
    let (counter_hertz, timer_hertz) = calibrate()?;
    TIMER_TICKS_PER_NANOSECOND.set_ticks_per_nanosecond(timer_hertz);
    clock::init(counter_hertz, date);
    *IO_APIC.lock() = window::map_device(acpi::machine().io_apic)?;
    Ok(())
}

/// Has the core's timer fire once, after `delay` or sooner if that is more than it can count.
pub fn set_timer(delay: Duration) {
    let ticks = TIMER_TICKS_PER_NANOSECOND.of(delay.as_nanos() as u64);
    Register::InitialCount.write(ticks.saturating_add(1).min(u32::MAX.into()));
}

fn send(core: &Core, command: u64) {
    // SAFETY: fences have no other effect. A write to the x2APIC does not wait for earlier stores.
    unsafe { asm!("mfence", "lfence", options(nostack, preserves_flags)) };
    Register::Command.write(u64::from(acpi::machine().apic_ids[core.index]) << 32 | command);
}

pub fn kick(core: &Core) {
    send(core, KICK_VECTOR.into());
}

/// Resets `core`, and starts it in real mode at `page`.
pub fn start(core: &Core, page: PhysAddr) {
    const INIT: u64 = 0x4500;
    const START_UP: u64 = 0x4600;
    for command in [INIT, START_UP | (page.0 / PAGE), START_UP | (page.0 / PAGE)] {
        send(core, command);
        let settled = clock::now() + Duration::from_micros(200);
        while clock::now() < settled {}
    }
}

/// An ISA interrupt, or from 16 on a message. One that is level-triggered is masked as it fires.
#[derive(Clone, Copy, PartialEq)]
pub struct Line(pub u8);

impl Line {
    /// An unused line, with the address and the data of the message that sends it to the first core.
    pub fn for_messages() -> Option<(Self, u64, u32)> {
        static NEXT: AtomicU8 = AtomicU8::new(ISA_LINES);
        let advance = |line| (FIRST_LINE_VECTOR + line < SPURIOUS_VECTOR).then_some(line + 1);
        let line = NEXT.try_update(Relaxed, Relaxed, advance).ok()?;
        let address = 0xfee0_0000 | u64::from(acpi::machine().apic_ids[0]) << 12;
        Some((Self(line), address, (FIRST_LINE_VECTOR + line).into()))
    }

    /// Sets ISA interrupt `number` up, active high.
    pub fn wired(number: u32, is_edge: bool) -> Option<Self> {
        let line = Self(u8::try_from(number).ok().filter(|&number| number < ISA_LINES)?);
        LEVELS.fetch_or(u16::from(!is_edge) << line.0, Relaxed);
        line.program(if is_edge { 0 } else { MASKED });
        Some(line)
    }

    fn is_level(self) -> bool {
        self.0 < ISA_LINES && LEVELS.load(Relaxed) >> self.0 & 1 != 0
    }

    /// Sends the line to the first core.
    pub fn route(self) {
        self.program(0);
    }

    fn program(self, mask: u32) {
        let (selector, entry) = (IO_APIC.lock(), 0x10 + 2 * u32::from(self.0));
        for (register, value) in [
            (entry + 1, acpi::machine().apic_ids[0] << 24),
            (
                entry,
                u32::from(FIRST_LINE_VECTOR + self.0) | u32::from(self.is_level()) << 15 | mask,
            ),
        ] {
            // SAFETY: the I/O APIC is mapped there, and the lock pairs the two writes.
            unsafe {
                (*selector as *mut u32).write_volatile(register);
                ((*selector + 16) as *mut u32).write_volatile(value);
            }
        }
    }

    pub fn unmask(self) {
        if self.is_level() {
            self.route();
        }
    }
}

pub fn acknowledge(vector: u8) -> Interrupt {
    let interrupt = match vector {
        TIMER_VECTOR => Interrupt::Timer,
        KICK_VECTOR => Interrupt::Kick,
        SPURIOUS_VECTOR => return Interrupt::Kick,
        _ => Interrupt::Device(Line(vector - FIRST_LINE_VECTOR)),
    };
    if let Interrupt::Device(line) = interrupt
        && line.is_level()
    {
        line.program(MASKED);
    }
    Register::EndOfInterrupt.write(0);
    interrupt
}
