//! POSIX message queues. Their names behave as those of one sticky directory.

use crate::client::Client;
use crate::limits::{MAX_NAMED_MESSAGE_BYTES, MAX_NAMED_MESSAGES};
use crate::object::MODE_BITS;
use crate::{Server, copy_in};
use core::fmt::Write;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{Access, MAX_NAME_BYTES};
use mortise_interfaces::ipc::{
    Capacity, Creation, Delivery, NamedQueues, Notice, Ownership, QueueState, Tunable, Usage,
};
use mortise_interfaces::locks::Refusal;
use mortise_interfaces::processes::{Pid, Privileges};
use mortise_interfaces::stream::{Opened, Position, Seek, Stream};
use mortise_service::{
    Beacon, Context, Error, Handle, Mutex, Readiness, Result, Short, Sink, Source,
};

/// Priorities are below this.
const PRIORITIES: u32 = 32_768;
const USUAL: Capacity = Capacity { messages: 10, message_bytes: 8192 };
/// What Linux charges for a message beside its text.
const MESSAGE_OVERHEAD_BYTES: u64 = 96;

/// Few enough to search: the limit starts at 256.
pub type Names = Vec<(Vec<u8>, Arc<Queue>)>;

pub struct Queue {
    ownership: Ownership,
    capacity: Capacity,
    readiness: Beacon,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// With their priorities. The next to be taken is the last.
    messages: Vec<(u32, Vec<u8>)>,
    /// The threads that wait for one.
    takers: Vec<u32>,
    /// Who wants a notice, and the handle through which it asked.
    listener: Option<(Pid, Notice, Handle)>,
}

pub struct OpenQueue {
    queue: Arc<Queue>,
    access: Access,
    /// In the line that describes the queue.
    offset: Mutex<u64>,
}

fn cost(Capacity { messages, message_bytes }: Capacity) -> u64 {
    messages * (message_bytes + MESSAGE_OVERHEAD_BYTES)
}

fn position(names: &Names, name: &[u8]) -> Result<Option<usize>> {
    match name {
        b"" => Err(Error::NOENT),
        b"." | b".." => Err(Error::ACCES),
        _ if name.contains(&b'/') => Err(Error::ACCES),
        _ if name.len() > MAX_NAME_BYTES => Err(Error::NAMETOOLONG),
        _ => Ok(names.iter().position(|(known, _)| **known == *name)),
    }
}

impl Queue {
    fn publish(&self, state: &State) {
        let mut readiness = Readiness::empty();
        readiness.set(Readiness::READABLE, !state.messages.is_empty());
        readiness.set(Readiness::WRITABLE, (state.messages.len() as u64) < self.capacity.messages);
        self.readiness.publish(readiness);
    }
}

impl Server {
    fn make_queue(&self, client: &Client<'_>, names: &Names, how: Creation) -> Result<Arc<Queue>> {
        let has_room = (names.len() as u64) < self.limits.get(Tunable::NamedQueues);
        client.require(has_room, Privileges::SYS_RESOURCE, Error::NOSPC)?;
        let most = Capacity {
            messages: self.limits.get(Tunable::NamedMessages),
            message_bytes: self.limits.get(Tunable::NamedMessageBytes),
        };
        let capacity @ Capacity { messages, message_bytes } = how.capacity.unwrap_or(Capacity {
            messages: USUAL.messages.min(most.messages),
            message_bytes: USUAL.message_bytes.min(most.message_bytes),
        });
        if !(1..=MAX_NAMED_MESSAGES).contains(&messages)
            || !(1..=MAX_NAMED_MESSAGE_BYTES).contains(&message_bytes)
        {
            return Err(Error::INVAL);
        }
        let modest = messages <= most.messages && message_bytes <= most.message_bytes;
        client.require(modest, Privileges::SYS_RESOURCE, Error::INVAL)?;
        let own = names.iter().filter(|(_, queue)| queue.ownership.user == client.user());
        let charged =
            own.map(|(_, queue)| cost(queue.capacity)).fold(cost(capacity), u64::saturating_add);
        if charged > how.user_limit {
            return Err(Error::MFILE);
        }
        let ownership =
            Ownership { user: client.user(), group: client.group(), mode: how.mode & MODE_BITS };
        let readiness = Beacon::new(client.cx, Readiness::WRITABLE)?;
        Ok(Arc::new(Queue { ownership, capacity, readiness, state: Mutex::default() })?)
    }

    /// The queue behind a handle that must have `access`.
    fn queue(&self, cx: &Context, handle: Handle, access: Access) -> Result<Arc<Queue>> {
        let open = self.open_queues.get(cx, handle)?;
        if open.access.contains(access) { Ok(open.queue.clone()) } else { Err(Error::BADF) }
    }

    pub(crate) fn forget_notices(&self, cx: &Context, pid: Pid) {
        for (_, queue) in self.names.lock(cx).iter() {
            queue.state.lock(cx).listener.take_if(|(listener, ..)| *listener == pid);
        }
    }
}

impl NamedQueues for Server {
    fn open_queue(
        &self,
        cx: &Context,
        name: &[u8],
        access: Access,
        usage: Usage,
    ) -> Result<Opened> {
        let client = self.client(cx)?;
        let mut names = self.names.lock(cx);
        let (queue, new_name) = match (position(&names, name)?, usage) {
            (Some(_), Usage::New(_)) => return Err(Error::EXIST),
            (None, Usage::Existing) => return Err(Error::NOENT),
            (Some(index), _) => {
                let queue = names[index].1.clone();
                let ownership @ Ownership { user, group, .. } = queue.ownership;
                let granted = client.is_granted(ownership, (user, group), access);
                client.require(granted, Privileges::FILES, Error::ACCES)?;
                (queue, None)
            }
            (None, Usage::New(how) | Usage::Either(how)) => {
                names.reserve(1)?;
                (self.make_queue(&client, &names, how)?, Some(Vec::from_slice(name)?))
            }
        };
        let open = OpenQueue { queue: queue.clone(), access, offset: Mutex::new(0) };
        let handle = self.open_queues.insert(cx, Arc::new(open)?)?;
        let token = Some(queue.readiness.token());
        new_name.map(|name| names.push((name, queue))).transpose()?;
        Ok(Opened { handle, token })
    }

    fn unlink_queue(&self, cx: &Context, name: &[u8]) -> Result<()> {
        let client = self.client(cx)?;
        let mut names = self.names.lock(cx);
        let index = position(&names, name)?.ok_or(Error::NOENT)?;
        let owns = names[index].1.ownership.user == client.user();
        client.require(owns, Privileges::FILES, Error::PERM)?;
        names.swap_remove(index);
        Ok(())
    }

    fn queue_state(&self, cx: &Context, queue: Handle) -> Result<QueueState> {
        let queue = self.queue(cx, queue, Access::empty())?;
        let messages = queue.state.lock(cx).messages.len() as u64;
        Ok(QueueState { capacity: queue.capacity, messages })
    }

    fn post(
        &self,
        cx: &Context,
        queue: Handle,
        priority: u32,
        message: Source<'_>,
    ) -> Result<Option<(Pid, Notice)>> {
        if priority >= PRIORITIES {
            return Err(Error::INVAL);
        }
        let queue = self.queue(cx, queue, Access::WRITE)?;
        if message.len() as u64 > queue.capacity.message_bytes {
            return Err(Error::MSGSIZE);
        }
        let message = copy_in(cx, message)?;
        let mut state = queue.state.lock(cx);
        if state.messages.len() as u64 >= queue.capacity.messages {
            return Err(Error::AGAIN);
        }
        let index = state.messages.partition_point(|(other, _)| *other < priority);
        state.messages.insert(index, (priority, message))?;
        queue.publish(&state);
        // Each thread that waits is about to take one, and those do not count.
        let is_first = state.messages.len() == state.takers.len() + 1;
        Ok(state.listener.take_if(|_| is_first).map(|(pid, notice, _)| (pid, notice)))
    }

    fn take(
        &self,
        cx: &Context,
        queue: Handle,
        refusal: Refusal,
        into: Sink<'_>,
    ) -> Result<Delivery> {
        let queue = self.queue(cx, queue, Access::READ)?;
        if (into.len() as u64) < queue.capacity.message_bytes {
            return Err(Error::MSGSIZE);
        }
        let mut state = queue.state.lock(cx);
        state.takers.retain(|&thread| thread != cx.caller.thread);
        let Some((priority, message)) = state.messages.last() else {
            if refusal == Refusal::Wait {
                state.takers.push(cx.caller.thread)?;
            }
            return Err(Error::AGAIN);
        };
        cx.copy_all(into, &message[..])?;
        let delivery = Delivery { bytes: message.len(), priority: *priority };
        state.messages.pop();
        queue.publish(&state);
        Ok(delivery)
    }

    fn stop_taking(&self, cx: &Context, queue: Handle) -> Result<()> {
        let queue = self.queue(cx, queue, Access::empty())?;
        queue.state.lock(cx).takers.retain(|&thread| thread != cx.caller.thread);
        Ok(())
    }

    fn notify(&self, cx: &Context, handle: Handle, notice: Option<Notice>) -> Result<()> {
        let (pid, queue) = (self.client(cx)?.pid, self.queue(cx, handle, Access::empty())?);
        let listener = &mut queue.state.lock(cx).listener;
        match notice {
            None => _ = listener.take_if(|(listener, ..)| *listener == pid),
            Some(_) if listener.is_some() => return Err(Error::BUSY),
            Some(notice) => {
                self.indebted.lock(cx).insert(pid, ())?;
                *listener = Some((pid, notice, handle));
            }
        }
        Ok(())
    }
}

impl Stream for Server {
    fn read(
        &self,
        cx: &Context,
        file: Handle,
        position: Position,
        into: Sink<'_>,
    ) -> Result<usize> {
        let (open, mut line) = (self.open_queues.get(cx, file)?, Short::<96>::default());
        {
            let state = open.queue.state.lock(cx);
            let bytes: usize = state.messages.iter().map(|(_, message)| message.len()).sum();
            let (pid, signal) = state.listener.map_or((0, 0), |(pid, how, _)| (pid.0, how.signal));
            let silent = u8::from(pid != 0 && signal == 0);
            writeln!(
                line,
                "QSIZE:{bytes:<10} NOTIFY:{silent:<5} SIGNO:{signal:<5} NOTIFY_PID:{pid:<6}"
            )?;
        }
        let mut offset = open.offset.lock(cx);
        let start = if let Position::At(start) = position { start } else { *offset };
        let rest = Source::from(&line[..]).skip(start as usize).take(into.len());
        cx.copy_all(into, rest)?;
        if position == Position::Current {
            *offset += rest.len() as u64;
        }
        Ok(rest.len())
    }

    fn write(&self, _: &Context, _: Handle, _: Position, _: Source<'_>) -> Result<usize> {
        Err(Error::INVAL)
    }

    fn seek(&self, cx: &Context, file: Handle, to: Seek) -> Result<u64> {
        let open = self.open_queues.get(cx, file)?;
        let mut offset = open.offset.lock(cx);
        *offset = to.without_end(*offset)?;
        Ok(*offset)
    }

    fn control(
        &self,
        _: &Context,
        _: Handle,
        _: u32,
        _: u64,
        _: Source<'_>,
        _: Sink<'_>,
    ) -> Result<u64> {
        Err(Error::NOTTY)
    }

    fn close(&self, cx: &Context, file: Handle) -> Result<()> {
        let queue = self.queue(cx, file, Access::empty())?;
        queue.state.lock(cx).listener.take_if(|(.., through)| *through == file);
        self.open_queues.remove(cx, file).map(drop)
    }
}
