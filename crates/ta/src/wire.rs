//! The protocol between `tee` and a [`Host`](crate::Host). Applications do not use it.
//!
//! The memory parameters of a request lie end to end in one buffer, on the way in and on the way out.

use crate::{Client, Failure, Uuid, Value};
use mortise_service::{Context, Handle, Result, Sink, Source, Wire, interface};

/// An entry of the manifest's `[tas]`, which the image builder gives to services that ask for them.
#[derive(Clone, Copy)]
pub struct Application {
    /// What clients know it by.
    pub uuid: Uuid,
    /// The badge of the calls that it makes.
    pub badge: u32,
    /// The way to call it, for a service that may.
    pub sessions: &'static dyn Sessions,
}

impl Application {
    /// An entry, as the image builder writes it.
    pub const fn new(uuid: [u8; 16], badge: u32, sessions: &'static dyn Sessions) -> Self {
        Self { uuid: Uuid(uuid), badge, sessions }
    }
}

/// Which way a parameter goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Direction {
    /// To the application.
    In,
    /// To the client.
    Out,
    /// Both.
    InOut,
}

/// A parameter, without the contents of its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub enum Slot {
    /// None.
    #[default]
    Absent,
    /// Two numbers.
    Value(Direction, Value),
    /// This many bytes.
    Memory(Direction, usize),
}

impl Slot {
    /// What it takes of the buffer.
    pub fn bytes(self) -> usize {
        if let Self::Memory(_, bytes) = self { bytes } else { 0 }
    }
}

/// The four parameters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slots(pub [Slot; 4]);

impl Wire for Slots {
    const WORDS: usize = 4 * Slot::WORDS;

    fn put(&self, words: &mut [u64]) {
        self.0.iter().zip(words.chunks_mut(Slot::WORDS)).for_each(|(slot, words)| slot.put(words));
    }

    fn take(words: &[u64]) -> Option<Self> {
        let slot = |index| Slot::take(&words[index * Slot::WORDS..][..Slot::WORDS]);
        Some(Self([slot(0)?, slot(1)?, slot(2)?, slot(3)?]))
    }
}

/// What is asked of an application.
#[derive(Clone, Copy, Debug, Wire)]
pub enum Request {
    /// To open a session.
    Open(Client),
    /// To run a command in one.
    Invoke(Handle, u32),
}

/// What it answered.
#[derive(Clone, Copy, Debug, Wire)]
pub struct Reply {
    /// Why it refused, if it did.
    pub failure: Option<Failure>,
    /// The session that it opened.
    pub session: Option<Handle>,
    /// The new values and sizes.
    pub slots: Slots,
}

/// A trusted application, as a service.
#[interface]
pub trait Sessions {
    /// Serves `request`.
    fn serve(
        &self,
        cx: &Context,
        request: Request,
        slots: Slots,
        input: Source<'_>,
        output: Sink<'_>,
    ) -> Result<Reply>;

    /// Ends a session.
    fn close(&self, cx: &Context, session: Handle) -> Result<()>;
}
