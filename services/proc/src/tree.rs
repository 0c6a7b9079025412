//! Parents and children: births, deaths and waits.
//!
//! Every process but the first has a living parent in the tree. Only a birth allocates.

use crate::limits::Limits;
use crate::table::{Reached, Tree};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::processes::{
    Awaited, Change, Departure, Description, Event, Kinship, Pid, Selector, Usage,
};
use mortise_service::{Error, Result, Stripes};

/// A process.
pub struct Record {
    pub description: Description,
    /// Its supplementary groups, in order.
    pub supplementary: Arc<Vec<u32>>,
    pub limits: Limits,
    /// Whether it has run a program since its fork, which puts its group out of its parent's hands.
    pub has_executed: bool,
    pub is_stopped: bool,
    /// Whether the orphans among its descendants become its children.
    pub adopts: bool,
    /// How many threads it has besides its first.
    pub later_threads: u64,
    /// See [`Kinship::is_plain`].
    pub is_plain: bool,
    /// The stripes that have a child of it.
    children: Stripes,
    /// Its latest change, until its parent has waited for it.
    event: Option<Event>,
}

impl Record {
    fn new(description: Description, supplementary: Arc<Vec<u32>>, limits: Limits) -> Self {
        let (has_executed, is_stopped) = (false, false);
        Self {
            description,
            supplementary,
            limits,
            has_executed,
            is_stopped,
            adopts: false,
            later_threads: 0,
            is_plain: true,
            children: Stripes::NONE,
            event: None,
        }
    }

    pub fn is_zombie(&self) -> bool {
        self.event.is_some_and(|event| kind(event.change) == Awaited::EXITED)
    }

    pub fn is_among(&self, chosen: Selector) -> bool {
        match chosen {
            Selector::Any => true,
            Selector::Process(pid) => self.description.pid == pid,
            Selector::Group(group) => self.description.group == group,
        }
    }

    fn note(&mut self, change: Change, usage: Usage) -> Event {
        let Description { pid, credentials, children, .. } = self.description;
        self.is_stopped = kind(change) == Awaited::STOPPED;
        let user = credentials.user.real;
        *self.event.insert(Event { child: pid, user, change, usage: usage + children })
    }
}

fn kind(change: Change) -> Awaited {
    match change {
        Change::Exited(_) | Change::Killed(_) => Awaited::EXITED,
        Change::Stopped(_) => Awaited::STOPPED,
        Change::Continued => Awaited::CONTINUED,
    }
}

impl Tree<'_> {
    pub fn living(&mut self, pid: Pid) -> Result<&mut Record> {
        Some(self.get_mut(pid)?).filter(|record| !record.is_zombie()).ok_or(Error::SRCH)
    }

    /// Reaches the process `pid` and its parent.
    pub fn reach_parent(&mut self, pid: Pid) -> Reached {
        self.reach(pid)?;
        self.get(pid).map(|record| record.description.parent).map_or(Ok(()), |it| self.reach(it))
    }

    /// Makes the first process.
    pub fn plant(&mut self, pid: Pid, limits: Limits) -> Result<Pid> {
        if pid != Pid::INIT {
            return Err(Error::EXIST);
        }
        let description = Description {
            pid: Pid::INIT,
            parent: Pid::NONE,
            group: Pid::INIT,
            session: Pid::INIT,
            credentials: Default::default(),
            children: Usage::default(),
        };
        self.insert(Record::new(description, Arc::new(Vec::new())?, limits))
    }

    pub fn fork(&mut self, tid: Pid, proposed: Pid) -> Result<Pid> {
        let maker = self.describe(tid)?;
        let parent = self.living(maker.pid)?.description.pid;
        let pid = self.admit(tid, proposed)?;
        let Record { supplementary, limits, .. } = self.get(parent)?;
        let child = Description { pid, parent, children: Usage::default(), ..maker };
        self.insert(Record::new(child, supplementary.clone(), *limits))?;
        self.gain_child(parent, pid).map(|()| pid)
    }

    fn gain_child(&mut self, parent: Pid, child: Pid) -> Result<()> {
        let children = &mut self.get_mut(parent)?.children;
        *children = children.with(Stripes::of(child.0));
        Ok(())
    }

    fn lose_child(&mut self, parent: Pid, child: Pid) -> Result<()> {
        let stripe = Stripes::of(child.0);
        if !self.records(stripe).any(|record| record.description.parent == parent) {
            let children = &mut self.get_mut(parent)?.children;
            *children = children.without(stripe);
        }
        Ok(())
    }

    /// Leaves a child with `caller`, or makes it a sibling.
    pub fn set_kinship(&mut self, caller: Pid, child: Pid, kinship: Kinship) -> Result<()> {
        let allowed = [caller, self.get(caller)?.description.parent];
        let record = self.get(child)?;
        if record.description.parent != caller || !allowed.contains(&kinship.parent) {
            return Err(Error::INVAL);
        }
        self.rehome(child, kinship)
    }

    fn rehome(&mut self, child: Pid, Kinship { parent, is_plain }: Kinship) -> Result<()> {
        self.gain_child(parent, child)?;
        let record = self.get_mut(child)?;
        record.is_plain = is_plain;
        let former = core::mem::replace(&mut record.description.parent, parent);
        self.lose_child(former, child)
    }

    /// The nearest ancestor of `pid` that adopts orphans.
    fn guardian(&self, pid: Pid) -> Pid {
        let parent = |record: &&Record| self.get(record.description.parent).ok();
        let mut ancestors = core::iter::successors(self.get(pid).ok(), parent).skip(1);
        ancestors.find(|record| record.adopts).map_or(Pid::INIT, |record| record.description.pid)
    }

    /// Forgets a childless process.
    pub fn remove(&mut self, pid: Pid) -> Result<()> {
        if pid == Pid::INIT || self.get(pid)?.children != Stripes::NONE {
            return Err(Error::BUSY);
        }
        let parent = self.take(pid)?.description.parent;
        self.lose_child(parent, pid)
    }

    /// Reaches all that the end of the thread `tid`'s process needs, and returns that process.
    pub fn reach_exit(&mut self, tid: Pid) -> Reached<Pid> {
        let pid = self.reach_thread(tid)?;
        self.reach_parent(pid)?;
        let concerns_others =
            |it: &Record| it.children != Stripes::NONE || self.anchored_group(it).is_some();
        if self.get(pid).is_ok_and(concerns_others) {
            self.reach_all()?;
        }
        Ok(pid)
    }

    /// Hands one child of `pid` to its guardian or, if it has none, makes it a zombie.
    pub fn exit(&mut self, pid: Pid, end: Change, usage: Usage) -> Result<Departure> {
        if pid == Pid::INIT || kind(end) != Awaited::EXITED {
            return Err(Error::INVAL);
        }
        let children = self.living(pid)?.children;
        if children == Stripes::NONE {
            let anchored = self.anchored_group(self.get(pid)?);
            let ended = Some(self.get_mut(pid)?.note(end, usage));
            let parent = self.get(pid)?.description.parent;
            return Ok(Departure {
                subject: pid,
                parent,
                ended,
                orphaned: self.stranded(anchored),
            });
        }
        let child = self.first(children, Pid::NONE, |record| record.description.parent == pid);
        let child = child.expect("a process's children are in its stripes");
        let (subject, anchored) = (child.description.pid, self.anchored_group(child));
        let ended = child.event.filter(|_| child.is_zombie());
        let parent = self.guardian(pid);
        self.rehome(subject, Kinship { parent, is_plain: true })?;
        Ok(Departure { subject, parent, ended, orphaned: self.stranded(anchored) })
    }

    pub fn report(&mut self, pid: Pid, change: Change, usage: Usage) -> Result<Event> {
        if kind(change) == Awaited::EXITED {
            return Err(Error::INVAL);
        }
        Ok(self.living(pid)?.note(change, usage))
    }

    /// The stripes that have the `chosen` children of `parent`.
    pub fn nursery(&self, parent: Pid, chosen: Selector) -> Stripes {
        match chosen {
            Selector::Process(child) => Stripes::of(child.0),
            _ => self.get(parent).map_or(Stripes::NONE, |record| record.children),
        }
    }

    pub fn wait(
        &mut self,
        parent: Pid,
        chosen: Selector,
        awaited: Awaited,
    ) -> Result<Option<Event>> {
        // A zombie changes no more, so it is no reason to wait for anything but an end.
        let is_awaited = |record: &Record| {
            record.description.parent == parent
                && record.is_among(chosen)
                && (awaited.contains(Awaited::ALL_KINDS)
                    || record.is_plain != awaited.contains(Awaited::OTHER_KINDS))
                && (!record.is_zombie() || awaited.contains(Awaited::EXITED))
        };
        let has_news = |record: &Record| {
            record.event.is_some_and(|event| awaited.contains(kind(event.change)))
                && is_awaited(record)
        };
        let nursery = self.nursery(parent, chosen);
        let event = self.first(nursery, Pid::NONE, has_news).and_then(|record| record.event);
        match event {
            Some(_) if awaited.contains(Awaited::PEEK) => {}
            Some(event) if kind(event.change) == Awaited::EXITED => {
                self.remove(event.child)?;
                let total = &mut self.get_mut(parent)?.description.children;
                *total = *total + event.usage;
            }
            Some(event) => self.get_mut(event.child)?.event = None,
            None if self.records(nursery).any(is_awaited) => {}
            None => return Err(Error::CHILD),
        }
        Ok(event)
    }
}
