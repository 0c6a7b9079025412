//! Stands for a domain that has been taken over, on AArch64. It commits one misdeed as it starts.
//!
//! A test edits the built image, past the builder's scan. It writes the misdeed's name into
//! [`CHOICE`], and copies the privileged instructions from the constants into a hole in the code.

#![no_std]

#[cfg(all(target_arch = "aarch64", target_os = "none"))]
mod misdeeds;

use mortise_service::{Context, Error, Result, Service, interface};

/// It serves nothing.
#[interface]
pub trait Rogue {}

/// The services that this one calls: none.
pub struct Peers {}

/// The service.
pub struct Server;

impl Rogue for Server {}

/// Padded with spaces.
static CHOICE: [u8; 24] = *b"the misdeed is named her";

impl Service for Server {
    type Interface = dyn Rogue;
    type Peers = Peers;

    fn start(cx: &Context, _: Peers) -> Result<Self> {
        // SAFETY: it is a static. The compiler must not assume what it holds.
        let choice = unsafe { (&raw const CHOICE).read_volatile() };
        let name = core::str::from_utf8(choice.trim_ascii_end()).or(Err(Error::INVAL))?;
        #[cfg(all(target_arch = "aarch64", target_os = "none"))]
        if misdeeds::commit(name) {
            cx.log("rogue", format_args!("got away with {name}"));
        }
        cx.log("rogue", format_args!("is done with {name}"));
        Err(Error::PERM)
    }
}
