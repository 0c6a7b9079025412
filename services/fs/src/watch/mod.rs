//! Watches on files, and reporting events to them.
//!
//! A watch names its file by number, so it keeps neither the file nor its mount in use. On a
//! volume without watches, reporting costs one load. A volume's watches are locked before a queue,
//! and both after any node.

mod queue;

use crate::Server;
use crate::entry::{Entry, Name};
use crate::file::{Data, File};
use crate::node::Node;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};
use mortise_fallible::{Arc, HashMap, Vec};
use mortise_interfaces::files::{Access, Answer, Events, Lookup, OpenFlags, View, Watches};
use mortise_interfaces::stream::Opened;
use mortise_service::{Context, Error, Handle, Mutex, Result};
use queue::{Event, Queue};

/// The watches on the files of one volume.
#[derive(Default)]
pub struct WatchTable {
    in_use: AtomicBool,
    last_cookie: AtomicU32,
    by_file: Mutex<HashMap<u64, Vec<Watch>>>,
}

struct Watch {
    queue: Arc<Queue>,
    number: i32,
    wanted: Events,
}

/// Whether an event came through a name that still exists.
#[derive(Clone, Copy, PartialEq)]
enum Through {
    Name,
    RemovedName,
}

impl WatchTable {
    #[inline]
    fn is_empty(&self) -> bool {
        !self.in_use.load(Relaxed)
    }

    /// Visits the watches of `file`, and ends those for which `ends` is true.
    fn visit(&self, cx: &Context, file: u64, mut ends: impl FnMut(&Watch) -> bool) {
        let mut by_file = self.by_file.lock(cx);
        let Some(watches) = by_file.get_mut(&file) else { return };
        watches.retain(|watch| {
            let ended = ends(watch);
            if ended {
                watch.queue.unregister(cx, watch.number);
            }
            !ended
        });
        if watches.is_empty() {
            by_file.remove(&file);
            self.in_use.store(!by_file.is_empty(), Relaxed);
        }
    }

    fn deliver(&self, cx: &Context, file: u64, event: &Event, through: Through) {
        self.visit(cx, file, |watch| {
            let wanted = watch.wanted.intersects(event.what - Events::DIRECTORY)
                && !(through == Through::RemovedName
                    && watch.wanted.contains(Events::NOT_UNLINKED));
            if wanted {
                watch.queue.push(cx, watch.number, event);
            }
            wanted && watch.wanted.contains(Events::ONCE) || event.what == Events::DELETE_SELF
        });
    }

    /// Ends every watch, because the volume has been unmounted.
    pub fn end(&self, cx: &Context) {
        for watch in self.by_file.lock(cx).drain().flat_map(|(_, watches)| watches) {
            watch.queue.push(cx, watch.number, &Event::new(Events::UNMOUNT));
            watch.queue.unregister(cx, watch.number);
        }
    }

    fn add(&self, cx: &Context, queue: &Arc<Queue>, file: &Node, wanted: Events) -> Result<i32> {
        let mut by_file = self.by_file.lock(cx);
        if !by_file.contains_key(&file.number) {
            by_file.insert(file.number, Vec::new())?;
        }
        let watches = by_file.get_mut(&file.number).ok_or(Error::NOMEM)?;
        if let Some(watch) = watches.iter_mut().find(|watch| Arc::ptr_eq(&watch.queue, queue)) {
            if wanted.contains(Events::ONLY_NEW) {
                return Err(Error::EXIST);
            }
            watch.wanted =
                if wanted.contains(Events::ADD) { watch.wanted | wanted } else { wanted };
            return Ok(watch.number);
        }
        watches.reserve(1)?;
        let number = queue.register(cx, (file.volume.clone(), file.number))?;
        watches.push(Watch { queue: queue.clone(), number, wanted })?;
        self.in_use.store(true, Relaxed);
        Ok(number)
    }

    fn remove(&self, cx: &Context, queue: &Arc<Queue>, file: u64, number: i32) {
        self.visit(cx, file, |watch| Arc::ptr_eq(&watch.queue, queue) && watch.number == number);
    }
}

impl Node {
    fn describe_event(&self, what: Events) -> Events {
        if self.is_directory() { what | Events::DIRECTORY } else { what }
    }

    /// Tells those who watch this file, and not those who watch its directory.
    pub fn report(&self, cx: &Context, what: Events) {
        if !self.volume.watches.is_empty() {
            let about_self = what.intersects(Events::DELETE_SELF | Events::MOVE_SELF);
            let event = Event::new(if about_self { what } else { self.describe_event(what) });
            self.volume.watches.deliver(cx, self.number, &event, Through::Name);
        }
    }
}

impl Entry {
    /// Tells those who watch the file or its directory.
    #[inline]
    pub fn report(&self, cx: &Context, what: Events) {
        if !self.node.volume.watches.is_empty() {
            self.report_watched(cx, what);
        }
    }

    fn report_watched(&self, cx: &Context, what: Events) {
        let (watches, what) = (&self.node.volume.watches, self.node.describe_event(what));
        let mut through = Through::Name;
        if let Some(place) = self.place(cx) {
            through = if place.removed { Through::RemovedName } else { Through::Name };
            let event = Event { name: Some(place.name), ..Event::new(what) };
            watches.deliver(cx, place.parent.node.number, &event, through);
        }
        watches.deliver(cx, self.node.number, &Event::new(what), through);
    }

    /// Tells those who watch its directory that it has been made or removed.
    pub fn report_name(&self, cx: &Context, what: Events) {
        self.report_half(cx, what, 0, || self.place(cx).map(|place| (place.parent, place.name)));
    }

    /// Reports that it has come to its present place from `name` in `parent`.
    pub fn report_move(&self, cx: &Context, parent: &Arc<Self>, name: &Name) {
        let cookie = self.node.volume.watches.last_cookie.fetch_add(1, Relaxed).wrapping_add(1);
        self.report_half(cx, Events::MOVED_FROM, cookie, || Some((parent.clone(), name.clone())));
        let here = || self.place(cx).map(|place| (place.parent, place.name));
        self.report_half(cx, Events::MOVED_TO, cookie, here);
        self.node.report(cx, Events::MOVE_SELF);
    }

    fn report_half(
        &self,
        cx: &Context,
        what: Events,
        cookie: u32,
        place: impl FnOnce() -> Option<(Arc<Self>, Name)>,
    ) {
        let watches = &self.node.volume.watches;
        if !watches.is_empty()
            && let Some((parent, name)) = place()
        {
            let event = Event { what: self.node.describe_event(what), cookie, name: Some(name) };
            watches.deliver(cx, parent.node.number, &event, Through::Name);
        }
    }
}

/// A queue, as its open file holds it. Its watches end with this.
pub struct OpenQueue {
    pub queue: Arc<Queue>,
    kernel: Context,
}

impl Drop for OpenQueue {
    fn drop(&mut self) {
        for (number, (volume, file)) in self.queue.take_watches(&self.kernel).drain() {
            volume.watches.remove(&self.kernel, &self.queue, file, number);
        }
    }
}

fn queue_of(file: &File) -> Result<&Arc<Queue>> {
    if let Data::Events(open) = &file.data { Ok(&open.queue) } else { Err(Error::INVAL) }
}

impl Watches for Server {
    fn open_queue(&self, cx: &Context) -> Result<Opened> {
        let queue = Queue::new(cx)?;
        let (token, data) = (Some(queue.token), Data::Events(OpenQueue { queue, kernel: *cx }));
        let file = File::new(self.anonymous.clone(), OpenFlags::READ, data, None);
        Ok(Opened { handle: self.files.insert(cx, Arc::new(file)?)?, token })
    }

    fn watch(
        &self,
        cx: &Context,
        queue: Handle,
        view: View,
        path: &[u8],
        lookup: Lookup,
        events: Events,
    ) -> Result<Answer<i32>> {
        let file = self.files.get(cx, queue)?;
        self.walk(cx, &view, |walk| {
            let at = walk.resolve(path, lookup)?;
            if events.contains(Events::ONLY_DIRECTORY) && !at.node().is_directory() {
                return Err(Error::NOTDIR.into());
            }
            walk.client.check_access(&at, Access::READ)?;
            Ok(at.node().volume.watches.add(cx, queue_of(&file)?, at.node(), events)?)
        })
    }

    fn unwatch(&self, cx: &Context, queue: Handle, watch: i32) -> Result<()> {
        let file = self.files.get(cx, queue)?;
        let queue = queue_of(&file)?;
        let (volume, number) = queue.subject(cx, watch).ok_or(Error::INVAL)?;
        volume.watches.remove(cx, queue, number, watch);
        Ok(())
    }
}
