//! A trusted application that misbehaves on request. Only tests and `bench` put it on a board.

#![no_std]

use core::time::Duration;
use mortise_service::system::{FaultKind, ServiceId};
use mortise_service::{Error, Instant, MAX_SERVICES};
use mortise_ta::Parameter::{MemoryInOut, ValueIn, ValueInOut};
use mortise_ta::services::Serial;
use mortise_ta::{Client, Context, Failure, Host, Parameters, Result, TrustedApplication};

/// Adds up and counts the session's calls in a value, and reverses a buffer.
const ECHO: u32 = 0;
/// Keeps the processor for as many milliseconds as a value says.
const SPIN: u32 = 1;
const PANIC: u32 = 2;
/// Writes to a vector register.
const USE_FP: u32 = 3;
/// Crashes `uart`, and returns once that has sent a line again.
const CRASH_UART: u32 = 4;

/// The services that it calls.
pub struct Peers {
    /// The driver that it crashes.
    pub uart: &'static dyn Serial,
}

/// The application.
pub struct Probe(Peers);

/// The application, as a service.
pub type Server = Host<Probe>;

impl Probe {
    fn crash_uart(&self, cx: &Context) -> Result<(), Error> {
        let is_uart = |id: &ServiceId| cx.service_status(*id).is_ok_and(|it| &*it.name == b"uart");
        let uart = (0..MAX_SERVICES as u8).map(ServiceId).find(is_uart).ok_or(Error::NOENT)?;
        if cx.service_fault(uart, FaultKind::Panic) != Err(Error::RESTARTED_DELIVERED) {
            return Err(Error::IO);
        }
        let (pause, mut line) = (cx.notification_new()?, b"uart serves again\n".as_slice());
        while !line.is_empty() {
            match self.0.uart.send(cx, line) {
                Ok(sent) => line = &line[sent..],
                Err(Error::RESTARTED_UNDELIVERED) => {
                    _ = cx.notification_wait(pause, cx.now() + Duration::from_micros(100));
                }
                Err(error) => return Err(error),
            }
        }
        cx.revoke(pause.0)
    }
}

fn spin(cx: &Context, until: Instant) {
    while cx.now() < until {
        (0..1000).for_each(|turn| _ = core::hint::black_box(turn));
    }
}

impl TrustedApplication for Probe {
    type Peers = Peers;
    type Session = u32;

    fn new(peers: Peers) -> Self {
        Self(peers)
    }

    fn open(&mut self, _: &Context, _: Client, _: &mut Parameters<'_>) -> Result<u32> {
        Ok(0)
    }

    fn invoke(
        &mut self,
        cx: &Context,
        calls: &mut u32,
        command: u32,
        parameters: &mut Parameters<'_>,
    ) -> Result<()> {
        *calls += 1;
        match (command, parameters) {
            (ECHO, [ValueInOut(value), MemoryInOut(buffer), ..]) => {
                (value.a, value.b) = (value.a.wrapping_add(value.b), *calls);
                buffer.bytes.reverse();
            }
            (SPIN, [ValueIn(time), ..]) => {
                spin(cx, cx.now() + Duration::from_millis(time.a.into()))
            }
            (PANIC, _) => panic!("asked to by a test"),
            (USE_FP, _) => {
                // SAFETY: no code in a service uses the register.
                #[cfg(all(target_arch = "aarch64", target_os = "none"))]
                unsafe {
                    core::arch::asm!(".arch_extension fp", "fmov d8, xzr");
                }
            }
            (CRASH_UART, _) => self.crash_uart(cx)?,
            _ => return Err(Failure::BAD_PARAMETERS),
        }
        Ok(())
    }
}
