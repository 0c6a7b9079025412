//! Parents and children: births, deaths and waits.
//!
//! Every process but the first has a living parent in the tree. Only a birth allocates.

use crate::limits::Limits;
use crate::threads::Thread;
use mortise_fallible::{Arc, Box, HashMap, Vec, try_box};
use mortise_interfaces::processes::{
    Awaited, Change, Departure, Description, Event, Kinship, Pid, Selector, Usage,
};
use mortise_service::{Error, Result};

/// Where pids start again once they have run out, sparing those given to daemons at boot.
const FIRST_REUSED_PID: u32 = 300;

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
    children: usize,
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
            children: 0,
            event: None,
        }
    }

    pub fn is_zombie(&self) -> bool {
        self.event.is_some_and(|event| kind(event.change) == Awaited::EXITED)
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

/// Every process.
#[derive(Default)]
pub struct Tree {
    /// In order of pid.
    records: Vec<Box<Record>>,
    pub threads: HashMap<Pid, Thread>,
    pub last_pid: Pid,
}

impl Tree {
    fn search(&self, pid: Pid) -> Result<usize, usize> {
        self.records.binary_search_by_key(&pid, |record| record.description.pid)
    }

    fn index(&self, pid: Pid) -> Result<usize> {
        self.search(pid).map_err(|_| Error::SRCH)
    }

    pub fn get(&self, pid: Pid) -> Result<&Record> {
        Ok(&self.records[self.index(pid)?])
    }

    pub fn get_mut(&mut self, pid: Pid) -> Result<&mut Record> {
        self.index(pid).map(|index| &mut *self.records[index])
    }

    pub fn living(&mut self, pid: Pid) -> Result<&mut Record> {
        Some(self.get_mut(pid)?).filter(|record| !record.is_zombie()).ok_or(Error::SRCH)
    }

    /// The processes whose pid is above `pid`, in order.
    pub fn after(&self, pid: Pid) -> impl Iterator<Item = &Record> {
        self.select(Selector::Any, pid)
    }

    /// The `chosen` processes whose pid is above `after`, in order.
    pub fn select(&self, chosen: Selector, after: Pid) -> impl Iterator<Item = &Record> {
        let rest = match chosen {
            Selector::Process(pid) => match self.search(pid) {
                Ok(index) if pid > after => &self.records[index..=index],
                _ => &[],
            },
            _ => &self.records[self.search(after).map_or_else(|next| next, |index| index + 1)..],
        };
        rest.iter().map(|record| &**record).filter(move |record| match chosen {
            Selector::Group(group) => record.description.group == group,
            _ => true,
        })
    }

    /// Makes the first process.
    pub fn plant(&mut self, limits: Limits) -> Result<Pid> {
        if !self.records.is_empty() {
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

    pub fn fork(&mut self, maker: Pid) -> Result<Pid> {
        let maker = self.describe(maker)?;
        let parent = self.living(maker.pid)?.description.pid;
        let pid = self.admit(&maker)?;
        let Record { supplementary, limits, .. } = self.get(parent)?;
        let child = Description { pid, parent, children: Usage::default(), ..maker };
        self.insert(Record::new(child, supplementary.clone(), *limits))?;
        self.get_mut(parent)?.children += 1;
        Ok(pid)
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
        self.get_mut(parent)?.children += 1;
        let record = self.get_mut(child)?;
        record.is_plain = is_plain;
        let former = core::mem::replace(&mut record.description.parent, parent);
        self.get_mut(former)?.children -= 1;
        Ok(())
    }

    /// The nearest ancestor of `pid` that adopts orphans.
    fn guardian(&self, pid: Pid) -> Pid {
        let parent = |record: &&Record| self.get(record.description.parent).ok();
        let mut ancestors = core::iter::successors(self.get(pid).ok(), parent).skip(1);
        ancestors.find(|record| record.adopts).map_or(Pid::INIT, |record| record.description.pid)
    }

    /// The next pid that names no thread, process, group or session.
    pub fn unused_pid(&self) -> Option<Pid> {
        let next = self.last_pid.0 + 1;
        (next..Pid::END.0).chain(FIRST_REUSED_PID..next).map(Pid).find(|&pid| {
            let is_named = |record: &Record| {
                record.description.group == pid || record.description.session == pid
            };
            self.search(pid).is_err()
                && !self.threads.contains_key(&pid)
                && !self.after(Pid::NONE).any(is_named)
        })
    }

    fn insert(&mut self, record: Record) -> Result<Pid> {
        let pid = record.description.pid;
        let index = self.search(pid).err().ok_or(Error::EXIST)?;
        self.records.insert(index, try_box(record)?)?;
        self.last_pid = pid;
        Ok(pid)
    }

    /// Forgets a childless process.
    pub fn remove(&mut self, pid: Pid) -> Result<()> {
        let index = self.index(pid)?;
        if pid == Pid::INIT || self.records[index].children != 0 {
            return Err(Error::BUSY);
        }
        let parent = self.records.remove(index).description.parent;
        self.get_mut(parent)?.children -= 1;
        Ok(())
    }

    /// Hands one child of `pid` to its guardian or, if it has none, makes it a zombie.
    pub fn exit(&mut self, pid: Pid, end: Change, usage: Usage) -> Result<Departure> {
        if pid == Pid::INIT || kind(end) != Awaited::EXITED {
            return Err(Error::INVAL);
        }
        if self.living(pid)?.children == 0 {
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
        let child = self.after(Pid::NONE).find(|record| record.description.parent == pid);
        let child = child.expect("a process's children are counted");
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

    pub fn wait(
        &mut self,
        parent: Pid,
        chosen: Selector,
        awaited: Awaited,
    ) -> Result<Option<Event>> {
        // A zombie changes no more, so it is no reason to wait for anything but an end.
        let mut children = (self.select(chosen, Pid::NONE))
            .filter(|record| record.description.parent == parent)
            .filter(|record| {
                awaited.contains(Awaited::ALL_KINDS)
                    || record.is_plain != awaited.contains(Awaited::OTHER_KINDS)
            })
            .filter(|record| !record.is_zombie() || awaited.contains(Awaited::EXITED))
            .peekable();
        children.peek().ok_or(Error::CHILD)?;
        let event = (children.filter_map(|record| record.event))
            .find(|event| awaited.contains(kind(event.change)));
        match event {
            Some(_) if awaited.contains(Awaited::PEEK) => {}
            Some(event) if kind(event.change) == Awaited::EXITED => {
                self.remove(event.child)?;
                let total = &mut self.get_mut(parent)?.description.children;
                *total = *total + event.usage;
            }
            Some(event) => self.get_mut(event.child)?.event = None,
            None => {}
        }
        Ok(event)
    }
}
