//! A queue of events, and the watches that feed it.

use crate::contents::cut_short;
use crate::entry::Name;
use crate::volumes::Volume;
use mortise_fallible::{Arc, HashMap, VecDeque};
use mortise_interfaces::files::{Events, MAX_NAME_BYTES};
use mortise_service::{Context, Error, Mutex, Readiness, Result, Sink, Token};

/// The size of `struct inotify_event`. The name after it is padded to a multiple of the same.
const HEADER_BYTES: usize = 16;

#[derive(Clone, PartialEq)]
pub struct Event {
    pub what: Events,
    /// Pairs the two halves of a move.
    pub cookie: u32,
    /// In the directory that is watched.
    pub name: Option<Name>,
}

impl Event {
    pub fn new(what: Events) -> Self {
        Self { what, cookie: 0, name: None }
    }

    fn name_bytes(&self) -> usize {
        self.name.as_ref().map_or(0, |name| (name.len() + 1).next_multiple_of(HEADER_BYTES))
    }

    fn copy(&self, cx: &Context, watch: i32, into: Sink<'_>) -> Result<usize> {
        let mut record = [0; HEADER_BYTES + MAX_NAME_BYTES + 1];
        let header =
            [watch.cast_unsigned(), self.what.bits(), self.cookie, self.name_bytes() as u32];
        record[..HEADER_BYTES].copy_from_slice(header.map(u32::to_ne_bytes).as_flattened());
        let name = self.name.as_deref().unwrap_or_default();
        record[HEADER_BYTES..][..name.len()].copy_from_slice(name);
        let record = &record[..HEADER_BYTES + self.name_bytes()];
        if record.len() > into.len() {
            return Err(Error::INVAL);
        }
        cx.copy_all(into, record).map(|()| record.len())
    }
}

/// A file that is watched: its volume and its number there.
pub type Subject = (Arc<Volume>, u64);

pub struct Queue {
    pub token: Token,
    kernel: Context,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with the number of its watch.
    events: VecDeque<(i32, Event)>,
    watches: HashMap<i32, Subject>,
    last_watch: i32,
}

impl Queue {
    pub fn new(cx: &Context) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { token: cx.token_new()?, kernel: *cx, state: Mutex::default() })?)
    }

    /// Numbers a new watch.
    pub fn register(&self, cx: &Context, subject: Subject) -> Result<i32> {
        let mut state = self.state.lock(cx);
        let watch =
            state.last_watch.checked_add(1).filter(|_| state.watches.len() < Events::MAX_WATCHES);
        let watch = watch.ok_or(Error::NOSPC)?;
        state.watches.insert(watch, subject)?;
        state.last_watch = watch;
        Ok(watch)
    }

    pub fn subject(&self, cx: &Context, watch: i32) -> Option<Subject> {
        self.state.lock(cx).watches.get(&watch).cloned()
    }

    /// Forgets a watch, and says so.
    pub fn unregister(&self, cx: &Context, watch: i32) {
        let subject = self.state.lock(cx).watches.remove(&watch);
        if subject.is_some() {
            self.push(cx, watch, &Event::new(Events::IGNORED));
        }
    }

    /// Forgets every watch, and returns them.
    pub fn take_watches(&self, cx: &Context) -> HashMap<i32, Subject> {
        core::mem::take(&mut self.state.lock(cx).watches)
    }

    /// Adds an event, unless it repeats the last.
    pub fn push(&self, cx: &Context, watch: i32, event: &Event) {
        let events = &mut self.state.lock(cx).events;
        // Room for two, so that there is always some left to report a loss.
        let next = if events.len() < Events::MAX_QUEUED && events.reserve(2).is_ok() {
            (watch, event.clone())
        } else {
            (-1, Event::new(Events::OVERFLOW))
        };
        if events.back() != Some(&next) && events.push_back(next).is_ok() {
            cx.publish(self.token, Readiness::READABLE);
        }
    }

    pub fn read(&self, cx: &Context, mut into: Sink<'_>) -> Result<usize> {
        let (events, mut done) = (&mut self.state.lock(cx).events, 0);
        while let Some((watch, event)) = events.front() {
            match event.copy(cx, *watch, into.reborrow().skip(done)) {
                Ok(count) => done += count,
                Err(error) => return cut_short(done, error),
            }
            events.pop_front();
        }
        if done != 0 {
            cx.publish(self.token, Readiness::empty());
        }
        cut_short(done, Error::AGAIN)
    }

    /// How much there is to read.
    pub fn bytes(&self, cx: &Context) -> usize {
        self.state.lock(cx).events.iter().map(|(_, event)| HEADER_BYTES + event.name_bytes()).sum()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.kernel.token_free(self.token);
    }
}
