//! What the three families of System V share: keys, ids, owners and removal.

use crate::client::Client;
use crate::limits::MAX_OBJECTS;
use crate::messages::Queue;
use crate::segments::Segment;
use crate::semaphores::Set;
use mortise_fallible::{Arc, HashMap, IdSet, Vec};
use mortise_interfaces::files::Access;
use mortise_interfaces::ipc::{Id, Ownership, Status};
use mortise_interfaces::processes::Privileges;
use mortise_service::{Beacon, Context, Error, Mutex, MutexGuard, Readiness, Result, Token};

/// The key that never finds an object.
pub const PRIVATE: i32 = 0;
pub const MODE_BITS: u16 = 0o777;

pub struct Object {
    pub id: Id,
    /// Its semaphores or its bytes. A queue has none.
    pub size: u64,
    /// What it counts against the limit of its family: semaphores or pages.
    units: u64,
    changes: Beacon,
    pub state: Mutex<State>,
}

pub struct State {
    pub key: i32,
    pub ownership: Ownership,
    pub creator: (u32, u32),
    pub changed: u64,
    /// Whether it has left its table.
    pub gone: bool,
    pub body: Body,
}

pub enum Body {
    Queue(Queue),
    Set(Set),
    Segment(Segment),
}

impl Body {
    pub fn queue(&mut self) -> Result<&mut Queue> {
        if let Self::Queue(queue) = self { Ok(queue) } else { Err(Error::INVAL) }
    }

    pub fn set(&mut self) -> Result<&mut Set> {
        if let Self::Set(set) = self { Ok(set) } else { Err(Error::INVAL) }
    }

    pub fn segment(&mut self) -> Result<&mut Segment> {
        if let Self::Segment(segment) = self { Ok(segment) } else { Err(Error::INVAL) }
    }
}

impl Object {
    /// Its state, or `IDRM` if it has been removed since it was found.
    pub fn lock<'a>(&'a self, cx: &'a Context) -> Result<MutexGuard<'a, State>> {
        Some(self.state.lock(cx)).filter(|state| !state.gone).ok_or(Error::IDRM)
    }

    /// The same, for a client who must have `access`.
    pub fn open<'a>(
        &'a self,
        client: &Client<'a>,
        access: Access,
    ) -> Result<MutexGuard<'a, State>> {
        let state = self.lock(client.cx)?;
        let granted = client.is_granted(state.ownership, state.creator, access);
        client.require(granted, Privileges::IPC_OWNER, Error::ACCES).map(|()| state)
    }

    /// The same, for a client who must own it or else have `privilege`.
    pub fn control<'a>(
        &'a self,
        client: &Client<'a>,
        privilege: Privileges,
    ) -> Result<MutexGuard<'a, State>> {
        let state = self.lock(client.cx)?;
        let owns = [state.ownership.user, state.creator.0].contains(&client.user());
        client.require(owns, privilege, Error::PERM).map(|()| state)
    }

    pub fn token(&self) -> Token {
        self.changes.token()
    }

    /// Wakes those who wait for it. The caller holds its lock.
    pub fn announce(&self) {
        self.changes.publish(Readiness::empty());
    }

    pub fn status(&self, state: &State) -> Status {
        let State { key, ownership, creator, changed, .. } = *state;
        let detail = match &state.body {
            Body::Queue(queue) => queue.detail(),
            Body::Set(set) => set.detail(),
            Body::Segment(segment) => segment.detail(self.size),
        };
        Status { id: self.id, key, ownership, creator, changed, detail }
    }
}

/// The objects of one family. An id is a place here, below a count that keeps old ids from
/// naming new objects.
pub struct Table {
    places: Vec<Option<Arc<Object>>>,
    taken: IdSet,
    keys: HashMap<i32, Id>,
    made: u16,
    /// The segments that have been removed, but may still be mapped.
    pub removed: Vec<Id>,
    /// The sum over its objects.
    pub units: u64,
}

impl Default for Table {
    fn default() -> Self {
        let taken = IdSet::new(MAX_OBJECTS);
        Self {
            places: Vec::new(),
            taken,
            keys: HashMap::new(),
            made: 0,
            removed: Vec::new(),
            units: 0,
        }
    }
}

pub fn index_of(id: Id) -> usize {
    id.0 as usize % MAX_OBJECTS
}

impl Table {
    pub fn count(&self) -> u64 {
        self.taken.count() as u64
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.places.iter().flatten()
    }

    pub fn at(&self, index: usize) -> Result<Arc<Object>> {
        self.places.get(index).cloned().flatten().ok_or(Error::INVAL)
    }

    pub fn get(&self, id: Id) -> Result<Arc<Object>> {
        Some(self.at(index_of(id))?).filter(|object| object.id == id).ok_or(Error::INVAL)
    }

    pub fn with_key(&self, key: i32) -> Option<Arc<Object>> {
        self.get(*self.keys.get(&key)?).ok()
    }

    /// Adds an object, whose key is private or free.
    pub fn add(&mut self, cx: &Context, size: u64, units: u64, state: State) -> Result<Id> {
        let (changes, key) = (Beacon::new(cx, Readiness::empty())?, state.key);
        self.keys.reserve(1)?;
        self.places.resize_with(self.places.len().max(self.taken.count() + 1), || None)?;
        let index = self.taken.take()?;
        let id = Id((usize::from(self.made) * MAX_OBJECTS + index) as i32);
        let object = Arc::new(Object { id, size, units, changes, state: Mutex::new(state) });
        self.places[index] = Some(object.inspect_err(|_| _ = self.taken.give_back(index))?);
        if key != PRIVATE {
            self.keys.insert(key, id)?;
        }
        (self.made, self.units) = (self.made.wrapping_add(1), self.units + units);
        Ok(id)
    }

    /// Frees an object's key for another.
    pub fn make_private(&mut self, state: &mut State) {
        self.keys.remove(&core::mem::replace(&mut state.key, PRIVATE));
    }

    /// Takes out `object`, whose state is `state`, and wakes those who wait for it.
    pub fn remove(&mut self, object: &Object, state: &mut State) {
        self.make_private(state);
        self.places[index_of(object.id)] = None;
        self.taken.give_back(index_of(object.id));
        self.removed.retain(|&id| id != object.id);
        self.units -= object.units;
        state.gone = true;
        object.announce();
    }
}
