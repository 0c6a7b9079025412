//! The watchdog's registers, and the rules of Linux's device for it.

use mortise_service::system::Register;
use mortise_service::{Error, Result};

const CONTROL: Register = Register::word(0x1c);
const ACTION: u32 = 0x30;
const FULL_RESET: u32 = 0x20;
const STOPPED: u32 = 0x102;

const TICKS_LEFT: Register = Register::word(0x24);
const MAX_TICKS: u32 = 0xf_ffff;
const TICKS_PER_SECOND: u32 = 1 << 16;
const MAX_SECONDS: u32 = MAX_TICKS / TICKS_PER_SECOND;

/// A write without it is ignored.
const PASSWORD: u32 = 0x5a00_0000;

/// The power manager.
pub trait Registers {
    fn read(&self, register: Register) -> Result<u32>;
    fn write(&self, register: Register, value: u32) -> Result<()>;
}

pub struct Timer {
    seconds: u32,
    is_open: bool,
    /// Whether the last write had a `V` in it, which lets closing stop the timer.
    pub may_stop: bool,
}

impl Timer {
    pub const fn new() -> Self {
        Self { seconds: MAX_SECONDS, is_open: false, may_stop: false }
    }

    pub fn seconds(&self) -> u32 {
        self.seconds
    }

    /// Starts it, for one file at a time.
    pub fn open(&mut self, chip: &impl Registers) -> Result<()> {
        if self.is_open {
            return Err(Error::BUSY);
        }
        self.start(chip)?;
        (self.is_open, self.may_stop) = (true, false);
        Ok(())
    }

    /// Says whether it is still running.
    pub fn close(&mut self, chip: &impl Registers) -> Result<bool> {
        self.is_open = false;
        if self.may_stop { stop(chip) } else { self.feed(chip) }?;
        is_running(chip)
    }

    pub fn start(&self, chip: &impl Registers) -> Result<()> {
        chip.write(TICKS_LEFT, PASSWORD | (self.seconds * TICKS_PER_SECOND))?;
        chip.write(CONTROL, PASSWORD | chip.read(CONTROL)? & !ACTION | FULL_RESET)
    }

    pub fn feed(&self, chip: &impl Registers) -> Result<()> {
        if is_running(chip)? { self.start(chip) } else { Ok(()) }
    }

    pub fn set_seconds(&mut self, chip: &impl Registers, seconds: u32) -> Result<()> {
        self.seconds = Some(seconds)
            .filter(|seconds| (1..=MAX_SECONDS).contains(seconds))
            .ok_or(Error::INVAL)?;
        self.feed(chip)
    }
}

fn is_running(chip: &impl Registers) -> Result<bool> {
    Ok(chip.read(CONTROL)? & FULL_RESET != 0)
}

pub fn stop(chip: &impl Registers) -> Result<()> {
    chip.write(CONTROL, PASSWORD | STOPPED)
}

pub fn seconds_left(chip: &impl Registers) -> Result<u32> {
    Ok((chip.read(TICKS_LEFT)? & MAX_TICKS) / TICKS_PER_SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::cell::Cell;

    /// QEMU's does not count: it resets the machine as soon as it is started.
    #[derive(Default)]
    struct Model([Cell<u32>; 16]);

    impl Registers for Model {
        fn read(&self, register: Register) -> Result<u32> {
            Ok(self.0[register.offset as usize / 4].get())
        }

        fn write(&self, register: Register, value: u32) -> Result<()> {
            assert_eq!(value >> 24, 0x5a, "no password");
            self.0[register.offset as usize / 4].set(value & 0xff_ffff);
            Ok(())
        }
    }

    impl Model {
        fn resets_within(&self, seconds: u32) -> bool {
            let (control, ticks) = (&self.0[7], &self.0[9]);
            ticks.set(ticks.get().saturating_sub(seconds << 16));
            control.get() & 0x30 == 0x20 && ticks.get() == 0
        }
    }

    fn opened() -> (Model, Timer) {
        let (chip, mut timer) = (Model::default(), Timer::new());
        timer.open(&chip).unwrap();
        (chip, timer)
    }

    #[test]
    fn it_resets_the_chip_unless_it_is_fed() {
        let (chip, mut timer) = opened();
        assert!(!chip.resets_within(14));
        timer.set_seconds(&chip, 5).unwrap();
        assert!(!chip.resets_within(4));
        assert_eq!(seconds_left(&chip), Ok(1));
        timer.feed(&chip).unwrap();
        assert!(!chip.resets_within(4));
        assert!(chip.resets_within(1));
    }

    #[test]
    fn closing_stops_it_only_after_the_magic_character() {
        for may_stop in [true, false] {
            let (chip, mut timer) = opened();
            timer.may_stop = may_stop;
            assert_eq!(timer.close(&chip), Ok(!may_stop));
            assert_eq!(chip.resets_within(15), !may_stop);
        }
    }

    #[test]
    fn feeding_does_not_start_one_that_was_stopped() {
        let (chip, timer) = opened();
        stop(&chip).and_then(|()| timer.feed(&chip)).unwrap();
        assert!(!chip.resets_within(15));
    }

    #[test]
    fn a_second_file_and_a_time_that_it_cannot_count_are_refused() {
        let (chip, mut timer) = opened();
        assert_eq!(timer.open(&chip), Err(Error::BUSY));
        assert_eq!(
            [0, 16].map(|seconds| timer.set_seconds(&chip, seconds)),
            [Err(Error::INVAL); 2]
        );
        assert_eq!(timer.seconds(), 15);
    }
}
