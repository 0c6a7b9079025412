//! Requests, from their submission to their last completion.

use crate::abi::RequestFlags;
use crate::waits::Wait;
use crate::{Host, Manner};
use core::ops::{Index, IndexMut};
use core::time::Duration;
use mortise_fallible::Vec;
use mortise_service::programs::ThreadId;
use mortise_service::{Error, Instant, Result};

/// Names a request that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(u32);

/// How a request names a file.
#[derive(Clone, Copy)]
pub enum Target {
    Descriptor(i32),
    Registered(u32),
}

/// Where a new file goes.
#[derive(Clone, Copy)]
pub enum Destination {
    Descriptor,
    /// At this index among the registered files.
    Slot(u32),
    /// At any that is free.
    AnySlot,
}

#[derive(Clone, Copy)]
pub enum When {
    /// This long after the request starts.
    After(Duration),
    At(Instant),
}

impl When {
    pub fn instant(self, host: &impl Host) -> Instant {
        match self {
            Self::After(time) => host.now() + time,
            Self::At(instant) => instant,
        }
    }
}

/// Which requests to cancel: those that have all that is given.
#[derive(Clone, Copy)]
pub struct Filter {
    pub tag: Option<u64>,
    pub opcode: Option<u8>,
    /// Whether it goes on after the first, and counts them.
    pub takes_all: bool,
}

/// What a request does, unless it is a call.
#[derive(Clone, Copy)]
pub enum Control {
    Nothing,
    /// It was malformed.
    Refused(Error),
    Poll {
        events: u32,
        repeats: bool,
    },
    /// It also ends after `count` other completions, unless that is zero.
    Timeout {
        when: When,
        count: u32,
        expiry_succeeds: bool,
    },
    /// The time-out of the request before it.
    Guard {
        when: When,
        of: Option<Id>,
    },
    /// If the request has a file, that is part of the filter.
    Cancel(Filter),
    UpdatePoll {
        tag: u64,
        new_tag: Option<u64>,
        events: Option<u32>,
    },
    UpdateTimeout {
        tag: u64,
        opcode: u8,
        when: When,
    },
    UpdateFiles {
        first: u32,
        list: u64,
        count: u32,
    },
    CloseRegistered(u32),
}

pub enum Action<Call> {
    /// The call is absent while a helper has it.
    Call {
        call: Option<Call>,
        manner: Manner,
        destination: Destination,
    },
    Control(Control),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It has not had its turn, or is having it.
    Queued,
    /// It waits for tokens or a time.
    Parked,
    /// It waits for a helper.
    Offered,
    /// A helper is at work on it.
    Running { helper: ThreadId, is_cancelled: bool },
}

pub struct Request<H: Host> {
    pub tag: u64,
    pub opcode: u8,
    pub flags: RequestFlags,
    pub stage: Stage,
    /// It is looked up when the request starts, so an earlier link can supply it.
    pub target: Option<Target>,
    pub file: Option<H::File>,
    pub action: Action<H::Call>,
    /// What starts when it has ended.
    pub next: Option<Id>,
    pub guard: Option<Id>,
    pub wait: Wait,
}

/// The requests of a ring.
pub struct Table<H: Host> {
    slots: Vec<Option<Request<H>>>,
    /// It has room for every slot.
    vacant: Vec<Id>,
}

impl<H: Host> Table<H> {
    pub fn new() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    /// Every id that is in use, or has been.
    pub fn ids(&self) -> impl Iterator<Item = Id> + use<H> {
        (0..self.slots.len() as u32).map(Id)
    }

    pub fn get(&self, id: Id) -> Option<&Request<H>> {
        self.slots[id.0 as usize].as_ref()
    }

    /// Makes room for `count` more.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        while self.vacant.len() < count {
            self.vacant.reserve(self.len() + 1)?;
            self.slots.push(None)?;
            self.vacant.push(Id(self.slots.len() as u32 - 1))?;
        }
        Ok(())
    }

    #[inline]
    pub fn insert(&mut self, request: Request<H>) -> Id {
        let id = self.vacant.pop().expect("room was reserved");
        self.slots[id.0 as usize] = Some(request);
        id
    }

    #[inline]
    pub fn remove(&mut self, id: Id) {
        self.slots[id.0 as usize] = None;
        self.vacant.push(id).expect("there is room for every slot");
    }
}

impl<H: Host> Index<Id> for Table<H> {
    type Output = Request<H>;

    #[inline]
    fn index(&self, id: Id) -> &Request<H> {
        self.get(id).expect("an id is forgotten with its request")
    }
}

impl<H: Host> IndexMut<Id> for Table<H> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut Request<H> {
        self.slots[id.0 as usize].as_mut().expect("an id is forgotten with its request")
    }
}
