//! Logging what the hardware has refused, at a rate that a device cannot raise.

use core::fmt;
use core::time::Duration;
use mortise_service::{Context, Instant, PAGE_BYTES};

const PERIOD: Duration = Duration::from_secs(1);
/// In each period: how many faults are logged, and how many are looked at.
const LINES: u32 = 10;
const FAULTS: u32 = 1000;

/// An access that was refused.
#[derive(Clone, Copy, PartialEq)]
pub struct Fault {
    /// The bus, slot and function.
    pub requester: u16,
    pub access: Access,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// From this page.
    Read(u64),
    /// To this page.
    Write(u64),
    /// The record says only that it is of this kind.
    Unknown(u8),
}

impl Access {
    pub fn new(address: u64, is_read: bool) -> Self {
        let page = address & !(PAGE_BYTES as u64 - 1);
        if is_read { Self::Read(page) } else { Self::Write(page) }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bus, function] = self.requester.to_be_bytes();
        write!(f, "device {bus:02x}:{:02x}.{} was refused ", function / 8, function % 8)?;
        match self.access {
            Access::Read(page) => write!(f, "a read of page {page:#x}"),
            Access::Write(page) => write!(f, "a write to page {page:#x}"),
            Access::Unknown(kind) => write!(f, "an access (event {kind:#x})"),
        }
    }
}

/// What has happened in the present period.
#[derive(Default)]
pub struct Reporter {
    end: Instant,
    faults: u32,
    lines: u32,
    /// One transfer can fault for each of its words.
    last: Option<Fault>,
}

impl Reporter {
    pub fn new() -> Self {
        Self::default()
    }

    /// Logs `fault`, unless it is a repeat or one too many. In a flood it returns when to go on;
    /// the hardware drops what it has no room to record meanwhile.
    pub fn report(&mut self, cx: &Context, fault: Fault) -> Option<Instant> {
        if cx.now() >= self.end {
            *self = Self { end: cx.now() + PERIOD, ..Self::new() };
        }
        if self.last.replace(fault) != Some(fault) {
            self.lines += 1;
            if self.lines <= LINES {
                cx.log(crate::NAME, format_args!("{fault}"));
            } else if self.lines == LINES + 1 {
                cx.log(crate::NAME, format_args!("leaving out further faults for a second"));
            }
        }
        self.faults += 1;
        (self.faults >= FAULTS).then_some(self.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use mortise_service::Identity;

    #[test]
    fn a_flood_of_faults_takes_a_few_lines_and_then_a_rest() {
        let machine = mortise_testkit::Machine::new();
        let (cx, mut reporter) = (machine.context(Identity::default()), Reporter::new());
        let fault = |word: u64| Fault { requester: 0x1a, access: Access::new(word * 128, false) };
        let rested = (0..).position(|word| reporter.report(&cx, fault(word)).is_some());
        assert_eq!((rested, machine.log().lines().count()), (Some(999), 11));
        assert!(machine.log().contains("device 00:03.2 was refused a write to page 0x9000\n"));
        machine.advance(PERIOD);
        assert_eq!((reporter.report(&cx, fault(0)), machine.log().lines().count()), (None, 12));
    }
}
