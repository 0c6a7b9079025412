//! OP-TEE's messages in shared memory: copying them in, checking the copies, and answering.

use crate::zeros;
use core::mem::offset_of;
use mortise_fallible::Vec;
use mortise_service::{Context, Error, Sink, Source};
use mortise_ta::wire::{Direction, Reply, Request, Sessions, Slot, Slots};
use mortise_ta::{Client, Failure, MAX_MEMORY_BYTES, Result, Uuid, Value};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const OPEN_SESSION: u32 = 0;
const INVOKE_COMMAND: u32 = 1;
const CLOSE_SESSION: u32 = 2;

/// The attributes of the two parameters with which a request to open a session starts.
const META_VALUE: u64 = 0x101;
const META_PARAMETERS: usize = 2;
const MAX_PARAMETERS: usize = META_PARAMETERS + 4;

const ORIGIN_TEE: u32 = 3;
const ORIGIN_APPLICATION: u32 = 4;

/// The memory that both worlds can reach, by the normal world's physical addresses.
pub struct Shared<'a> {
    pub cx: &'a Context,
    pub start: u64,
    pub from: Source<'a>,
    pub to: Sink<'a>,
}

impl Shared<'_> {
    /// Where a range starts, if all of it is shared.
    fn offset(&self, address: u64, bytes: usize) -> Result<usize, Error> {
        let offset = address.checked_sub(self.start).and_then(|it| usize::try_from(it).ok());
        let fits = |offset: &usize| self.from.len().checked_sub(*offset) >= Some(bytes);
        offset.filter(fits).ok_or(Error::INVAL)
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Error> {
        let from = self.from.skip(self.offset(address, into.len())?).take(into.len());
        self.cx.copy_all(into, from)
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), Error> {
        let offset = self.offset(address, from.len())?;
        self.cx.copy_all(self.to.reborrow().skip(offset), from)
    }

    /// Whether a range that was read as `copy` still holds the same.
    fn still_holds(&self, address: u64, copy: &[u8]) -> bool {
        let mut now = [0; 2048];
        copy.chunks(now.len()).zip((address..).step_by(now.len())).all(|(then, address)| {
            let now = &mut now[..then.len()];
            self.read(address, now).is_ok() && now == then
        })
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    command: u32,
    function: u32,
    session: u32,
    cancel_id: u32,
    padding: u32,
    result: u32,
    origin: u32,
    parameters: u32,
}

/// A value's `a`, `b` and `c`; or memory's address, size and cookie.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Raw {
    attributes: u64,
    words: [u64; 3],
}

impl Raw {
    fn uuid(&self) -> Uuid {
        Uuid(zerocopy::transmute!([self.words[0], self.words[1]]))
    }

    fn slot(&self) -> Result<Slot> {
        const DIRECTIONS: [Direction; 3] = [Direction::In, Direction::Out, Direction::InOut];
        let [a, b, _] = self.words;
        Ok(match self.attributes as usize {
            0 => Slot::Absent,
            2 => Slot::Value(Direction::Out, Value::default()),
            kind @ (1 | 3) => Slot::Value(DIRECTIONS[kind - 1], Value { a: a as u32, b: b as u32 }),
            // A null reference has no room, whatever size it claims.
            kind @ 9..=11 => {
                Slot::Memory(DIRECTIONS[kind - 9], if a == 0 { 0 } else { b as usize })
            }
            _ => return Err(Failure::BAD_PARAMETERS),
        })
    }
}

/// The one copy of a message.
pub struct Message {
    address: u64,
    header: Header,
    parameters: [Raw; MAX_PARAMETERS],
}

pub enum Command {
    Open(Uuid, Client),
    Invoke { session: u32, command: u32 },
    Close { session: u32 },
}

pub enum Outcome {
    Opened(u32),
    /// By the application.
    Answered(Option<Failure>),
    /// By this service.
    Refused(Failure),
}

impl Message {
    /// Copies the message at `address`, if it is all in shared memory. Parameters beyond the most
    /// that any command has are left, for [`Message::command`] to refuse.
    pub fn fetch(shared: &Shared<'_>, address: u64) -> Option<Self> {
        let mut message =
            Self { address, header: Header::new_zeroed(), parameters: FromZeros::new_zeroed() };
        shared.read(address, message.header.as_mut_bytes()).ok()?;
        let (first, count) = (message.address_of(0), message.count());
        shared.read(first, message.parameters[..count].as_mut_bytes()).ok()?;
        Some(message)
    }

    fn count(&self) -> usize {
        MAX_PARAMETERS.min(self.header.parameters as usize)
    }

    fn address_of(&self, parameter: usize) -> u64 {
        self.address + (size_of::<Header>() + parameter * size_of::<Raw>()) as u64
    }

    /// The index of the application's first parameter.
    fn first(&self) -> usize {
        if self.header.command == OPEN_SESSION { META_PARAMETERS } else { 0 }
    }

    pub fn command(&self) -> Result<Command> {
        let (Header { command, function, session, .. }, [target, client, ..]) =
            (&self.header, &self.parameters);
        match *command {
            _ if self.header.parameters as usize > self.first() + 4 => Err(Failure::BAD_PARAMETERS),
            OPEN_SESSION if [target.attributes, client.attributes] == [META_VALUE; 2] => {
                let login = client.words[2].try_into().map_err(|_| Failure::BAD_PARAMETERS)?;
                Ok(Command::Open(target.uuid(), Client { login, identity: client.uuid() }))
            }
            OPEN_SESSION => Err(Failure::BAD_PARAMETERS),
            INVOKE_COMMAND => Ok(Command::Invoke { session: *session, command: *function }),
            CLOSE_SESSION => Ok(Command::Close { session: *session }),
            _ => Err(Failure::NOT_SUPPORTED),
        }
    }

    pub fn answer(&self, shared: &mut Shared<'_>, outcome: Outcome) -> Result<(), Error> {
        let field = |offset: usize| self.address + offset as u64;
        let (failure, origin) = match outcome {
            Outcome::Opened(session) => {
                shared.write(field(offset_of!(Header, session)), session.as_bytes())?;
                (None, ORIGIN_APPLICATION)
            }
            Outcome::Answered(failure) => (failure, ORIGIN_APPLICATION),
            Outcome::Refused(failure) => (Some(failure), ORIGIN_TEE),
        };
        let result = failure.map_or(0, |Failure(code)| code.get());
        shared.write(field(offset_of!(Header, result)), [result, origin].as_bytes())
    }
}

/// The application's parameters in a message, with the one copy of their memory.
pub struct Operation<'a> {
    message: &'a Message,
    slots: Slots,
    input: Vec<u8>,
    output: Vec<u8>,
}

/// One parameter of an [`Operation`].
struct Part {
    slot: Slot,
    /// Where its memory is: for the normal world, and in the operation's buffers.
    address: u64,
    range: core::ops::Range<usize>,
}

impl Part {
    fn is_read(&self) -> bool {
        matches!(self.slot, Slot::Memory(Direction::In | Direction::InOut, 1..))
    }
}

impl<'a> Operation<'a> {
    pub fn fetch(shared: &Shared<'_>, message: &'a Message) -> Result<Self> {
        let mut slots = Slots::default();
        for (slot, raw) in slots.0.iter_mut().zip(&message.parameters[message.first()..]) {
            *slot = raw.slot()?;
            if let (Slot::Memory(_, bytes), [address @ (1..), ..]) = (*slot, raw.words) {
                shared.offset(address, bytes)?;
            }
        }
        let total = slots.0.iter().map(|slot| slot.bytes()).sum();
        if total > MAX_MEMORY_BYTES {
            return Err(Failure::EXCESS_DATA);
        }
        let mut operation = Self { message, slots, input: zeros(total)?, output: zeros(total)? };
        for part in operation.parts().into_iter().filter(Part::is_read) {
            shared.read(part.address, &mut operation.input[part.range])?;
        }
        Ok(operation)
    }

    fn parts(&self) -> [Part; 4] {
        let mut end = 0;
        core::array::from_fn(|index| {
            let (slot, start) = (self.slots.0[index], end);
            end += slot.bytes();
            let [address, ..] = self.message.parameters[self.message.first() + index].words;
            Part { slot, address, range: start..end }
        })
    }

    pub fn run(
        &mut self,
        cx: &Context,
        application: &dyn Sessions,
        request: Request,
    ) -> Result<Reply, Error> {
        application.serve(cx, request, self.slots, (*self.input).into(), (&mut *self.output).into())
    }

    fn is_unchanged(&self, shared: &Shared<'_>) -> bool {
        let Self { message, input, .. } = self;
        let mut read = self.parts().into_iter().filter(Part::is_read);
        shared.still_holds(message.address, message.header.as_bytes())
            && shared.still_holds(
                message.address_of(0),
                message.parameters[..message.count()].as_bytes(),
            )
            && read.all(|part| shared.still_holds(part.address, &input[part.range]))
    }

    /// Gives the client what the application has `answered`, as far as the request allows; or
    /// nothing, if the client has changed the request meanwhile.
    pub fn finish(self, shared: &mut Shared<'_>, answered: Slots) -> Result<()> {
        if !self.is_unchanged(shared) {
            return Err(Failure::SECURITY);
        }
        let parts = self.parts().into_iter().zip(answered.0);
        for (index, (Part { slot, address, range }, answer)) in (self.message.first()..).zip(parts)
        {
            let words = self.message.address_of(index) + offset_of!(Raw, words) as u64;
            match (slot, answer) {
                (Slot::Value(Direction::In, _) | Slot::Memory(Direction::In, _), _) => {}
                (Slot::Value(..), Slot::Value(_, Value { a, b })) => {
                    shared.write(words, [a, b].map(u64::from).as_bytes())?;
                }
                (Slot::Memory(..), Slot::Memory(_, size)) => {
                    if let Some(bytes @ [_, ..]) = self.output[range].get(..size) {
                        shared.write(address, bytes)?;
                    }
                    shared.write(words + size_of::<u64>() as u64, (size as u64).as_bytes())?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
