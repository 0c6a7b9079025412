//! A borrowed host controller, with one request at a time in its first slot.

use crate::command::{self, Command, Direction};
use crate::{NAME, Peers};
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use mortise_interfaces::twins::Loan;
use mortise_service::system::{Notification, Register};
use mortise_service::{Arena, Context, Error, PAGE_BYTES, Result, Sink, Source};

/// The most that one entry of a region table describes.
pub const DATA_BYTES: usize = 256 << 10;

const INTERRUPT_STATUS: Register = Register::word(0x20);
const LIST_LOW: Register = Register::word(0x50);
const LIST_HIGH: Register = Register::word(0x54);
const DOORBELL: Register = Register::word(0x58);
const LIST_RUNS: Register = Register::word(0x60);
const COMPLETED: u32 = 1;

// Places in the arena, in words. The list of 32 descriptors comes first, and the data a page on.
const STATUS: usize = 2;
const PACKET: usize = 256;
const RESPONSE: usize = PACKET + 128;
const REGION: usize = RESPONSE + 128;

const STORAGE: u32 = 1 << 28;
const INTERRUPTS: u32 = 1 << 24;
const PENDING: u32 = 0xf;

/// How often a wait looks whether the loan still stands, and how many times.
const PATIENCE: (Duration, u32) = (Duration::from_millis(100), 300);

pub struct Controller {
    peers: Peers,
    arena: Arena,
    /// With the drive that it was made for.
    loan: Option<(Loan, u8)>,
    is_used: bool,
    answered: Notification,
    /// Raised when a loan begins.
    borrowed: Notification,
}

impl Controller {
    pub fn new(cx: &Context, peers: Peers, borrowed: Notification) -> Result<Self> {
        let arena = Arena::map(cx, PAGE_BYTES + DATA_BYTES)?;
        let controller = Self {
            peers,
            arena,
            loan: None,
            is_used: false,
            answered: cx.notification_new()?,
            borrowed,
        };
        let (packet, data) =
            (arena.physical() + 4 * PACKET as u64, arena.physical() + PAGE_BYTES as u64);
        let response = ((RESPONSE - PACKET) << 16 | (REGION - RESPONSE)) as u32;
        controller.store(4, &[packet as u32, (packet >> 32) as u32, response]);
        controller.store(REGION, &[data as u32, (data >> 32) as u32]);
        Ok(controller)
    }

    pub fn data(&self) -> Source<'_> {
        self.arena.source().skip(PAGE_BYTES)
    }

    pub fn data_mut(&mut self) -> Sink<'_> {
        self.arena.sink().skip(PAGE_BYTES)
    }

    #[inline]
    fn store(&self, at: usize, words: &[u32]) {
        self.arena.words()[at..]
            .iter()
            .zip(words)
            .for_each(|(place, &word)| place.store(word, Relaxed));
    }

    #[inline]
    fn load(&self, at: usize) -> u32 {
        self.arena.words()[at].load(Relaxed)
    }

    #[cold]
    fn borrow(&mut self, cx: &Context, drive: u8) -> Result<Loan> {
        self.give_back(cx);
        let (loan, _) =
            *self.loan.insert((self.peers.container.lend(cx, drive, cx.unit())?, drive));
        self.peers.devices.admit(cx, loan.function, cx.unit())?;
        let list = self.arena.physical();
        [(LIST_RUNS, 0), (LIST_LOW, list as u32), (LIST_HIGH, (list >> 32) as u32), (LIST_RUNS, 1)]
            .into_iter()
            .try_for_each(|(register, value)| cx.register_write(loan.registers, register, value))?;
        cx.notification_signal(self.borrowed).map(|()| loan)
    }

    pub fn give_back(&mut self, cx: &Context) {
        if let Some((loan, _)) = self.loan.take() {
            // These are this unit's own slots, and a container that has died has nothing lent.
            let _ = (cx.revoke(loan.registers.0), cx.revoke(loan.interrupt.0));
            let _ = self.peers.container.reclaim(cx);
        }
    }

    /// Gives the controller back unless it has been used since the last time, and says whether it
    /// is still here.
    pub fn keep_if_used(&mut self, cx: &Context) -> bool {
        if !core::mem::take(&mut self.is_used) {
            self.give_back(cx);
        }
        self.loan.is_some()
    }

    /// Whether `command`, for `drive`, has succeeded.
    #[inline]
    pub fn execute(&mut self, cx: &Context, drive: u8, command: &Command) -> bool {
        self.is_used = true;
        let loan = match self.loan {
            Some((loan, lent_for)) if lent_for == drive => Ok(loan),
            _ => self.borrow(cx, drive),
        };
        let Ok(loan) = loan else { return false };
        let outcome = self.exchange(cx, loan, command);
        if let Err(error) = outcome {
            cx.log(NAME, format_args!("a request goes to the container after {error}"));
        }
        outcome.is_ok()
    }

    #[inline]
    fn exchange(&self, cx: &Context, loan: Loan, command: &Command) -> Result<()> {
        let regions = u32::from(command.direction != Direction::None);
        self.store(0, &[STORAGE | (command.direction as u32) << 25 | INTERRUPTS, 0, PENDING]);
        self.store(7, &[((REGION - PACKET) as u32) << 16 | regions]);
        self.store(REGION + 3, &[(command.bytes as u32).wrapping_sub(1)]);
        let (packet, _) = command.packet.as_chunks();
        self.store(PACKET, &core::array::from_fn::<_, 8, _>(|at| u32::from_le_bytes(packet[at])));
        cx.register_write(loan.registers, DOORBELL, 1)?;
        for _ in 0..PATIENCE.1 {
            cx.interrupt_arm(loan.interrupt, self.answered)?;
            cx.notification_take(self.answered, cx.now() + PATIENCE.0)?;
            match cx.register_read(loan.registers, INTERRUPT_STATUS)? {
                0 => continue,
                COMPLETED => cx.register_write(loan.registers, INTERRUPT_STATUS, COMPLETED)?,
                // Linux will find the other causes where they are.
                _ => return Err(Error::PROTO),
            }
            let response = core::array::from_fn(|at| self.load(RESPONSE + at));
            let is_success = self.load(STATUS) as u8 == 0 && command::is_success(response);
            return is_success.then_some(()).ok_or(Error::IO);
        }
        Err(Error::TIMEDOUT)
    }
}
