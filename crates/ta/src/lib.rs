//! What a trusted application is written against.
//!
//! An application implements [`TrustedApplication`], and exports `Peers` and
//! `type Server = Host<Itself>`. It is then a service like any other, in a process of its own.

#![no_std]
#![forbid(unsafe_code)]

mod failure;
mod host;
mod parameter;
pub mod services;
pub mod wire;

pub use failure::{Failure, Result};
pub use host::Host;
pub use mortise_service::Context;
pub use parameter::{Buffer, MAX_MEMORY_BYTES, Parameter, Parameters, Value};

use mortise_service::Wire;

/// A UUID, in the order in which it is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Uuid(pub [u8; 16]);

/// Who opened a session, as the normal world's kernel tells it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Client {
    /// One of the `TEEC_LOGIN_` methods. Zero is public.
    pub login: u32,
    /// What Linux derives from the user or the group; zero for a public login.
    pub identity: Uuid,
}

/// A trusted application. There is one instance, which serves one request at a time. A panic ends
/// it and its sessions, and the supervisor starts another.
pub trait TrustedApplication: Send + Sized + 'static {
    /// One public field for each name in the manifest's `calls`, of type `&'static dyn Trait`.
    type Peers;

    /// What it keeps for a session. Closing the session drops it.
    type Session: Send;

    /// Makes the instance.
    fn new(peers: Self::Peers) -> Self;

    /// Serves `TEEC_OpenSession`.
    fn open(
        &mut self,
        cx: &Context,
        client: Client,
        parameters: &mut Parameters<'_>,
    ) -> Result<Self::Session>;

    /// Serves `TEEC_InvokeCommand`.
    fn invoke(
        &mut self,
        cx: &Context,
        session: &mut Self::Session,
        command: u32,
        parameters: &mut Parameters<'_>,
    ) -> Result<()>;
}
