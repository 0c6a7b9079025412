//! The interface of System V: finding objects, and checking rights and limits.

use crate::client::Client;
use crate::messages::{Message, Queue, TYPE_BYTES};
use crate::object::{Body, MODE_BITS, Object, PRIVATE, State, Table, index_of};
use crate::segments::{LOCKED, REMOVED, Segment};
use crate::semaphores::{MAX_VALUE, Operation, Outcome, Request, Set};
use crate::{Server, copy_in, now};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{Access, DeviceNumber};
use mortise_interfaces::ipc::{
    Census, Detail, Family, Id, Lookup, Ownership, Progress, SegmentUse, SemaphoreFact, Status,
    Storage, SystemV, Tunable, Wanted,
};
use mortise_interfaces::processes::Privileges;
use mortise_service::{Context, Error, MutexGuard, PAGE_BYTES, Result, Sink, Source, Token};
use zerocopy::IntoBytes;

const CREATE: u32 = 0o1000;
const EXCLUSIVE: u32 = 0o2000;

impl Server {
    pub(crate) fn table<'a>(&'a self, cx: &'a Context, family: Family) -> MutexGuard<'a, Table> {
        self.tables[family as usize].lock(cx)
    }

    fn find(&self, cx: &Context, family: Family, id: Id) -> Result<Arc<Object>> {
        self.table(cx, family).get(id)
    }

    /// Runs `act` on an object to which the caller must have `access`.
    fn with<T>(
        &self,
        cx: &Context,
        (family, id): (Family, Id),
        access: Access,
        act: impl FnOnce(&Client<'_>, &Object, &mut State) -> Result<T>,
    ) -> Result<T> {
        let (client, object) = (self.client(cx)?, self.find(cx, family, id)?);
        let mut state = object.open(&client, access)?;
        act(&client, &object, &mut state)
    }

    /// What a new object of `size` holds, and how many units it counts. `table` must have room.
    fn make(
        &self,
        by: &Client<'_>,
        table: &Table,
        family: Family,
        size: u64,
    ) -> Result<(Body, u64)> {
        let limit = |tunable| self.limits.get(tunable);
        let (sizes, units, most_units, most_objects) = match family {
            Family::Queue => (0..=0, 0, 0, Tunable::Queues),
            Family::Set => (1..=u64::MAX, size, limit(Tunable::Semaphores), Tunable::Sets),
            Family::Segment => (
                1..=limit(Tunable::SegmentBytes).min(i64::MAX as u64),
                size.div_ceil(PAGE_BYTES as u64),
                limit(Tunable::SegmentPages),
                Tunable::Segments,
            ),
        };
        if !sizes.contains(&size) {
            return Err(Error::INVAL);
        }
        let total = table.units.checked_add(units).filter(|&total| total <= most_units);
        if total.is_none() || table.count() >= limit(most_objects) {
            return Err(Error::NOSPC);
        }
        let body = match family {
            Family::Queue => Body::Queue(Queue::new(limit(Tunable::QueueBytes))),
            Family::Set => Body::Set(Set::new(size as usize)?),
            Family::Segment => Body::Segment(Segment { maker: by.pid, ..Segment::default() }),
        };
        Ok((body, units))
    }

    /// The outcome of the thread's queued operations. They leave the queue unless `stays` for it.
    fn conclude(&self, cx: &Context, stays: impl FnOnce(Option<Result<()>>) -> bool) -> Result<()> {
        let thread = cx.caller.thread;
        let object = self.sleepers.lock(cx).get(&thread).cloned().ok_or(Error::INVAL)?;
        let mut state = object.state.lock(cx);
        let removed = state.gone.then_some(Err(Error::IDRM));
        let set = state.body.set()?;
        let outcome = set.outcome(thread).or(removed);
        if !stays(outcome) {
            set.dequeue(thread);
            self.sleepers.lock(cx).remove(&thread);
        }
        match outcome {
            // It would be taken to mean that they still wait.
            Some(Err(Error::AGAIN)) => Err(Error::TIMEDOUT),
            _ => outcome.unwrap_or(Err(Error::AGAIN)),
        }
    }
}

fn assign(
    by: &Client<'_>,
    object: &Object,
    state: &mut State,
    first: u32,
    values: &[u16],
) -> Result<()> {
    state.body.set()?.assign(by.cx, by.pid, first as usize, values)?;
    state.changed = now(by.cx);
    object.announce();
    Ok(())
}

impl SystemV for Server {
    fn get(&self, cx: &Context, family: Family, key: i32, size: u64, flags: u32) -> Result<Id> {
        if family == Family::Set && size > self.limits.get(Tunable::SemaphoresPerSet) {
            return Err(Error::INVAL);
        }
        let (client, mode) = (self.client(cx)?, flags as u16 & MODE_BITS);
        let mut table = self.table(cx, family);
        match table.with_key(key) {
            Some(_) if flags & (CREATE | EXCLUSIVE) == CREATE | EXCLUSIVE => Err(Error::EXIST),
            Some(object) if size > object.size => Err(Error::INVAL),
            Some(object) => {
                let access = Access::from_bits_truncate((mode | mode >> 3 | mode >> 6) as u8);
                object.open(&client, access).map(|_| object.id)
            }
            None if key != PRIVATE && flags & CREATE == 0 => Err(Error::NOENT),
            None => {
                let (body, units) = self.make(&client, &table, family, size)?;
                let creator @ (user, group) = (client.user(), client.group());
                let ownership = Ownership { user, group, mode };
                let state = State { key, ownership, creator, changed: now(cx), gone: false, body };
                table.add(cx, size, units, state)
            }
        }
    }

    fn status(&self, cx: &Context, family: Family, which: Lookup) -> Result<Status> {
        let (object, access) = match which {
            Lookup::Id(id) => (self.find(cx, family, id)?, Access::READ),
            Lookup::Index(index) => (self.table(cx, family).at(index as usize)?, Access::READ),
            Lookup::AnyIndex(index) => {
                (self.table(cx, family).at(index as usize)?, Access::empty())
            }
        };
        let state = object.open(&self.client(cx)?, access)?;
        Ok(object.status(&state))
    }

    fn adjust(
        &self,
        cx: &Context,
        family: Family,
        id: Id,
        new: Ownership,
        capacity: u64,
    ) -> Result<()> {
        let (client, object) = (self.client(cx)?, self.find(cx, family, id)?);
        let mut state = object.control(&client, Privileges::SYS_ADMIN)?;
        if new.user == u32::MAX || new.group == u32::MAX {
            return Err(Error::INVAL);
        }
        if let Body::Queue(queue) = &mut state.body {
            let modest = capacity <= self.limits.get(Tunable::QueueBytes);
            client.require(modest, Privileges::SYS_RESOURCE, Error::PERM)?;
            queue.capacity = capacity;
        }
        let mode = state.ownership.mode & !MODE_BITS | new.mode & MODE_BITS;
        (state.ownership, state.changed) = (Ownership { mode, ..new }, now(cx));
        object.announce();
        Ok(())
    }

    fn remove(&self, cx: &Context, family: Family, id: Id) -> Result<()> {
        let client = self.client(cx)?;
        let mut table = self.table(cx, family);
        let object = table.get(id)?;
        let mut state = object.control(&client, Privileges::SYS_ADMIN)?;
        if family == Family::Segment {
            if state.ownership.mode & REMOVED == 0 {
                table.removed.push(id)?;
            }
            state.ownership.mode |= REMOVED;
            table.make_private(&mut state);
        } else {
            table.remove(&object, &mut state);
        }
        Ok(())
    }

    fn census(&self, cx: &Context, family: Family) -> Result<Census> {
        let table = self.table(cx, family);
        let mut census = Census { objects: table.count(), units: table.units, ..Census::default() };
        for object in table.all() {
            census.highest_index = index_of(object.id) as u32;
            if let Detail::Queue { messages, bytes, .. } = object.status(&*object.lock(cx)?).detail
            {
                (census.units, census.bytes) = (census.units + messages, census.bytes + bytes);
            }
        }
        Ok(census)
    }

    fn queue_token(&self, cx: &Context, queue: Id) -> Result<Token> {
        Ok(self.find(cx, Family::Queue, queue)?.token())
    }

    fn send(&self, cx: &Context, queue: Id, message: Source<'_>) -> Result<()> {
        if message.skip(TYPE_BYTES).len() as u64 > self.limits.get(Tunable::MessageBytes) {
            return Err(Error::INVAL);
        }
        let message = Message::new(copy_in(cx, message)?)?;
        self.with(cx, (Family::Queue, queue), Access::WRITE, |client, object, state| {
            state.body.queue()?.send(client, message).inspect(|()| object.announce())
        })
    }

    fn receive(
        &self,
        cx: &Context,
        queue: Id,
        wanted: Wanted,
        may_cut: bool,
        into: Sink<'_>,
    ) -> Result<usize> {
        self.with(cx, (Family::Queue, queue), Access::READ, |client, object, state| {
            let received = state.body.queue()?.receive(client, wanted, may_cut, into);
            received.inspect(|_| object.announce())
        })
    }

    fn operate(&self, cx: &Context, set: Id, source: Source<'_>) -> Result<Progress> {
        let count = source.len() / size_of::<Operation>();
        if count as u64 > self.limits.get(Tunable::Operations) {
            return Err(Error::TOOBIG);
        }
        let mut operations = Vec::new();
        operations.resize_with(count, Operation::default)?;
        cx.copy_all(operations.as_mut_bytes(), source)?;
        let highest = operations.iter().map(|one| one.number).max().ok_or(Error::INVAL)?;
        let (client, object) = (self.client(cx)?, self.find(cx, Family::Set, set)?);
        if u64::from(highest) >= object.size {
            return Err(Error::FBIG);
        }
        let alters = operations.iter().any(|one| one.change != 0);
        let mut state = object.open(&client, if alters { Access::WRITE } else { Access::READ })?;
        if operations.iter().any(Operation::is_undone) {
            self.indebted.lock(cx).insert(client.pid, ())?;
        }
        let (set, thread) = (state.body.set()?, cx.caller.thread);
        match set.submit(cx, Request { thread, process: client.pid, operations })? {
            Outcome::Ended(result) => {
                result.map(|()| Progress::Done).inspect(|_| object.announce())
            }
            Outcome::Blocked(_) => {
                let noted = self.sleepers.lock(cx).insert(thread, object.clone());
                noted.inspect_err(|_| set.dequeue(thread))?;
                Ok(Progress::Queued(object.token()))
            }
        }
    }

    fn collect(&self, cx: &Context) -> Result<()> {
        self.conclude(cx, |outcome| outcome.is_none())
    }

    fn withdraw(&self, cx: &Context) -> Result<()> {
        self.conclude(cx, |_| false)
    }

    fn semaphore(&self, cx: &Context, set: Id, number: u32, fact: SemaphoreFact) -> Result<u32> {
        self.with(cx, (Family::Set, set), Access::READ, |_, _, state| {
            state.body.set()?.fact(number, fact)
        })
    }

    fn set_value(&self, cx: &Context, set: Id, number: u32, value: u32) -> Result<()> {
        if value > MAX_VALUE.into() {
            return Err(Error::RANGE);
        }
        self.with(cx, (Family::Set, set), Access::WRITE, |client, object, state| {
            assign(client, object, state, number, &[value as u16])
        })
    }

    fn values(&self, cx: &Context, set: Id, into: Sink<'_>) -> Result<()> {
        self.with(cx, (Family::Set, set), Access::READ, |_, _, state| {
            cx.copy_all(into, Vec::collect(state.body.set()?.values())?.as_bytes())
        })
    }

    fn set_values(&self, cx: &Context, set: Id, from: Source<'_>) -> Result<()> {
        self.with(cx, (Family::Set, set), Access::WRITE, |client, object, state| {
            let mut values = Vec::collect(state.body.set()?.values())?;
            let bytes = values.as_mut_bytes();
            if cx.copy(&mut *bytes, from) < bytes.len() {
                return Err(Error::FAULT);
            }
            assign(client, object, state, 0, &values)
        })
    }

    fn use_segment(&self, cx: &Context, segment: Id, access: Access) -> Result<SegmentUse> {
        self.with(cx, (Family::Segment, segment), access, |_, object, state| {
            Ok(SegmentUse {
                key: state.key,
                bytes: object.size,
                storage: state.body.segment()?.storage,
            })
        })
    }

    fn attached(&self, cx: &Context, segment: Id, storage: Storage) -> Result<()> {
        self.with(cx, (Family::Segment, segment), Access::empty(), |client, _, state| {
            let segment = state.body.segment()?;
            (segment.attached, segment.last_user) = (now(cx), client.pid);
            segment.storage = Some(storage);
            Ok(())
        })
    }

    fn detached(&self, cx: &Context, identity: (DeviceNumber, u64)) -> Result<u64> {
        let client = self.client(cx)?;
        for object in self.table(cx, Family::Segment).all() {
            let mut state = object.lock(cx)?;
            let segment = state.body.segment()?;
            if segment.storage.is_some_and(|storage| storage.identity == identity) {
                (segment.detached, segment.last_user) = (now(cx), client.pid);
                return Ok(object.size);
            }
        }
        Err(Error::INVAL)
    }

    fn set_locked(&self, cx: &Context, segment: Id, locked: bool) -> Result<()> {
        let (client, object) = (self.client(cx)?, self.find(cx, Family::Segment, segment)?);
        let mode = &mut object.control(&client, Privileges::IPC_LOCK)?.ownership.mode;
        *mode = if locked { *mode | LOCKED } else { *mode & !LOCKED };
        Ok(())
    }

    fn removed(&self, cx: &Context, after: Option<Id>) -> Result<Option<(Id, Option<Storage>)>> {
        let table = self.table(cx, Family::Segment);
        let later = table.removed.iter().filter(|id| after.is_none_or(|after| id.0 > after.0));
        let Some(&id) = later.min_by_key(|id| id.0) else { return Ok(None) };
        let object = table.get(id)?;
        let storage = object.lock(cx)?.body.segment()?.storage;
        Ok(Some((id, storage)))
    }

    fn destroy(&self, cx: &Context, segment: Id) -> Result<()> {
        let mut table = self.table(cx, Family::Segment);
        let object = table.get(segment)?;
        table.remove(&object, &mut *object.lock(cx)?);
        Ok(())
    }
}
