//! Holds an instruction that masks interrupts, which the image builder must refuse in a domain.

#![no_std]

use mortise_service::{Context, Result, Service, interface};

/// It serves nothing.
#[interface]
pub trait Planted {}

/// The services that this one calls: none.
pub struct Peers {}

/// The service.
pub struct Server;

impl Planted for Server {}

#[inline(never)]
fn mask_interrupts() {
    // SAFETY: it touches no memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("cli");
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("msr daifset, #2");
    }
}

impl Service for Server {
    type Interface = dyn Planted;
    type Peers = Peers;

    fn start(_: &Context, _: Peers) -> Result<Self> {
        mask_interrupts();
        Ok(Self)
    }
}
