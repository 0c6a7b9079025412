//! Makes a service of a trusted application.
//!
//! Locks: the application's, then a session's.

use crate::wire::{Direction, Reply, Request, Sessions, Slot, Slots};
use crate::{Buffer, MAX_MEMORY_BYTES, Parameter, TrustedApplication};
use mortise_fallible::{Arc, Vec};
use mortise_service::{Context, Error, Handle, HandleTable, Mutex, Result, Service, Sink, Source};

/// The service around the application `A`.
pub struct Host<A: TrustedApplication> {
    application: Mutex<A>,
    sessions: HandleTable<Mutex<A::Session>>,
}

impl<A: TrustedApplication> Service for Host<A> {
    type Interface = dyn Sessions;
    type Peers = A::Peers;

    fn start(cx: &Context, peers: A::Peers) -> Result<Self> {
        Ok(Self { application: Mutex::new(A::new(peers)), sessions: HandleTable::new(cx) })
    }
}

impl<A: TrustedApplication> Sessions for Host<A> {
    fn serve(
        &self,
        cx: &Context,
        request: Request,
        Slots(slots): Slots,
        input: Source<'_>,
        output: Sink<'_>,
    ) -> Result<Reply> {
        let total = slots.iter().map(|slot| slot.bytes()).fold(0, usize::saturating_add);
        if total != input.len() || total > MAX_MEMORY_BYTES {
            return Err(Error::INVAL);
        }
        let (mut application, mut memory) = (self.application.lock(cx), Vec::new());
        memory.resize_with(total, || 0)?;
        cx.copy_all(&mut *memory, input)?;
        let mut rest = &mut *memory;
        let mut parameters = slots.map(|slot| {
            unpack(slot, rest.split_off_mut(..slot.bytes()).expect("the sizes were added up"))
        });
        let outcome = match request {
            Request::Open(client) => match application.open(cx, client, &mut parameters) {
                Ok(state) => Ok(Some(self.sessions.insert(cx, Arc::new(Mutex::new(state))?)?)),
                Err(failure) => Err(failure),
            },
            Request::Invoke(session, command) => {
                let session = self.sessions.get(cx, session)?;
                let mut session = session.lock(cx);
                application.invoke(cx, &mut session, command, &mut parameters).map(|()| None)
            }
        };
        let slots = Slots(parameters.map(pack));
        cx.copy_all(output, &*memory)?;
        Ok(Reply { failure: outcome.err(), session: outcome.ok().flatten(), slots })
    }

    fn close(&self, cx: &Context, session: Handle) -> Result<()> {
        self.sessions.remove(cx, session).map(drop)
    }
}

fn unpack(slot: Slot, bytes: &mut [u8]) -> Parameter<'_> {
    match slot {
        Slot::Absent => Parameter::Absent,
        Slot::Value(Direction::In, value) => Parameter::ValueIn(value),
        Slot::Value(Direction::Out, value) => Parameter::ValueOut(value),
        Slot::Value(Direction::InOut, value) => Parameter::ValueInOut(value),
        Slot::Memory(Direction::In, _) => Parameter::MemoryIn(bytes),
        Slot::Memory(Direction::Out, _) => Parameter::MemoryOut(Buffer::new(bytes)),
        Slot::Memory(Direction::InOut, _) => Parameter::MemoryInOut(Buffer::new(bytes)),
    }
}

/// What goes back of `parameter`.
fn pack(parameter: Parameter<'_>) -> Slot {
    match parameter {
        Parameter::Absent | Parameter::ValueIn(_) | Parameter::MemoryIn(_) => Slot::Absent,
        Parameter::ValueOut(value) | Parameter::ValueInOut(value) => {
            Slot::Value(Direction::Out, value)
        }
        Parameter::MemoryOut(buffer) | Parameter::MemoryInOut(buffer) => {
            Slot::Memory(Direction::Out, buffer.size)
        }
    }
}
