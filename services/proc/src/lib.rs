//! Process ids, credentials, groups and sessions.
//!
//! The processes form one tree, of which a request locks the part that it looks at: see `table`.
//! Nothing is called or copied under those locks.

#![no_std]
#![forbid(unsafe_code)]

mod credentials;
mod groups;
mod limits;
mod table;
mod threads;
mod tree;

use mortise_fallible::{Arc, Vec};
use mortise_interfaces::processes::{
    Awaited, Change, Credentials, Departure, Description, Event, IdChange, IdKind, Kinship, Limit,
    MAX_GROUPS, Pid, PrivilegeChange, Privileges, Processes, Recipient, Resource, Selector, Usage,
};
use mortise_service::{Context, Error, Result, Service, Sink, Source, Stripes};
use table::{Table, Tree};
use zerocopy::IntoBytes;

/// What `proc` calls: nothing.
pub struct Peers {}

/// The `proc` service.
pub struct Server {
    table: Table,
    initial_limits: limits::Limits,
}

impl Service for Server {
    type Interface = dyn Processes;
    type Peers = Peers;

    fn start(cx: &Context, _: Peers) -> Result<Self> {
        let initial_limits = limits::Limits::new(cx.frame_counts().total);
        Ok(Self { table: Table::new()?, initial_limits })
    }
}

impl Server {
    /// Locks the thread `tid`, and returns its process.
    fn thread<'a>(&'a self, cx: &'a Context, tid: Pid) -> (Tree<'a>, Pid) {
        self.table.lock(cx, |tree| tree.reach_thread(tid))
    }

    /// Locks the whole tree, and returns the caller's process.
    fn whole<'a>(&'a self, cx: &'a Context) -> (Tree<'a>, Pid) {
        self.table.lock(cx, |tree| tree.reach_all().and(tree.reach_thread(Pid::of_caller(cx))))
    }

    /// Locks for a birth by the caller, and returns the id that is proposed.
    fn birth<'a>(&'a self, cx: &'a Context) -> (Tree<'a>, Pid) {
        let proposed = self.table.next_pid();
        self.table
            .lock(cx, |tree| tree.reach_birth(Pid::of_caller(cx), proposed).map(|()| proposed))
    }
}

impl Processes for Server {
    fn describe(&self, cx: &Context, pid: Pid) -> Result<Description> {
        self.thread(cx, pid).0.describe(pid)
    }

    fn next(&self, cx: &Context, after: Pid) -> Result<Option<Pid>> {
        let tree = self.table.lock_all(cx);
        Ok(tree.first(Stripes::ALL, after, |_| true).map(|record| record.description.pid))
    }

    fn fork(&self, cx: &Context) -> Result<Pid> {
        let (mut tree, proposed) = self.birth(cx);
        match Pid::of_caller(cx) {
            Pid::NONE => tree.plant(proposed, self.initial_limits),
            maker => tree.fork(maker, proposed),
        }
    }

    fn set_kinship(&self, cx: &Context, child: Pid, kinship: Kinship) -> Result<()> {
        let (mut tree, caller) = self.table.lock(cx, |tree| {
            tree.reach(child).and(tree.reach(kinship.parent))?;
            tree.reach_thread(Pid::of_caller(cx))
        });
        tree.set_kinship(caller, child, kinship)
    }

    fn set_adopting(&self, cx: &Context, adopts: bool) -> Result<()> {
        let (mut tree, caller) = self.thread(cx, Pid::of_caller(cx));
        tree.get_mut(caller).map(|record| record.adopts = adopts)
    }

    fn add_thread(&self, cx: &Context) -> Result<Pid> {
        let (mut tree, proposed) = self.birth(cx);
        tree.add_thread(Pid::of_caller(cx), proposed)
    }

    fn remove_thread(&self, cx: &Context, tid: Pid) -> Result<()> {
        self.thread(cx, tid).0.remove_thread(tid)
    }

    fn exec(&self, cx: &Context, user: Option<u32>, group: Option<u32>) -> Result<Credentials> {
        let tid = Pid::of_caller(cx);
        let (mut tree, pid) = self.thread(cx, tid);
        let mut credentials = *tree.find_thread(tid)?.1;
        if tid != pid {
            tree.remove_thread(tid)?;
        }
        credentials::exec(&mut credentials, user, group);
        let record = tree.get_mut(pid)?;
        (record.has_executed, record.is_plain) = (true, true);
        record.description.credentials = credentials;
        Ok(credentials)
    }

    fn exit(&self, cx: &Context, end: Change, usage: Usage) -> Result<Departure> {
        let (mut tree, caller) = self.table.lock(cx, |tree| tree.reach_exit(Pid::of_caller(cx)));
        tree.exit(caller, end, usage)
    }

    fn report(&self, cx: &Context, pid: Pid, change: Change, usage: Usage) -> Result<Event> {
        self.thread(cx, pid).0.report(pid, change, usage)
    }

    fn wait(&self, cx: &Context, children: Selector, awaited: Awaited) -> Result<Option<Event>> {
        let (mut tree, caller) = self.table.lock(cx, |tree| {
            let caller = tree.reach_thread(Pid::of_caller(cx))?;
            tree.reach_stripes(tree.nursery(caller, children)).map(|()| caller)
        });
        tree.wait(caller, children, awaited)
    }

    fn discard(&self, cx: &Context, pid: Pid) -> Result<()> {
        self.table.lock(cx, |tree| tree.reach_parent(pid)).0.remove(pid)
    }

    fn recipient(&self, cx: &Context, chosen: Selector, after: Pid) -> Result<Option<Recipient>> {
        let (tree, _) = self.table.lock(cx, |tree| {
            match chosen {
                Selector::Process(tid) => drop(tree.reach_thread(tid)?),
                _ => tree.reach_all()?,
            }
            tree.reach_thread(Pid::of_caller(cx))
        });
        let (sender, own) = tree.find_thread(Pid::of_caller(cx))?;
        let target = match chosen {
            Selector::Process(tid) => tree.find_thread(tid).ok().filter(|(it, _)| it.pid > after),
            _ => (tree.first(Stripes::ALL, after, |record| record.is_among(chosen)))
                .map(|record| (&record.description, &record.description.credentials)),
        };
        Ok(target.map(|(target, theirs)| Recipient {
            pid: target.pid,
            permitted: target.pid == sender.pid || credentials::may_signal(own, theirs),
            same_session: sender.session == target.session,
        }))
    }

    fn set_group(&self, cx: &Context, pid: Pid, group: Pid) -> Result<()> {
        let (mut tree, caller) = self.whole(cx);
        tree.set_group(caller, pid, group)
    }

    fn new_session(&self, cx: &Context) -> Result<()> {
        let (mut tree, caller) = self.whole(cx);
        tree.new_session(caller)
    }

    fn group_session(&self, cx: &Context, group: Pid) -> Result<Pid> {
        self.table.lock_all(cx).group_session(group).ok_or(Error::SRCH)
    }

    fn is_orphaned(&self, cx: &Context, group: Pid) -> Result<bool> {
        Ok(self.table.lock_all(cx).is_orphaned(group))
    }

    fn change_ids(&self, cx: &Context, kind: IdKind, change: IdChange) -> Result<Credentials> {
        let (mut tree, _) = self.thread(cx, Pid::of_caller(cx));
        let credentials = tree.credentials_mut(Pid::of_caller(cx))?;
        credentials::change(credentials, kind, change).map(|()| *credentials)
    }

    fn change_privileges(&self, cx: &Context, change: PrivilegeChange) -> Result<Credentials> {
        let (mut tree, _) = self.thread(cx, Pid::of_caller(cx));
        let credentials = tree.credentials_mut(Pid::of_caller(cx))?;
        credentials::change_privileges(credentials, change).map(|()| *credentials)
    }

    fn set_groups(&self, cx: &Context, groups: Source<'_>) -> Result<()> {
        let caller = self.describe(cx, Pid::of_caller(cx))?;
        if !caller.credentials.has(Privileges::SETGID) {
            return Err(Error::PERM);
        }
        let count = groups.len() / size_of::<u32>();
        if count > MAX_GROUPS || !groups.len().is_multiple_of(size_of::<u32>()) {
            return Err(Error::INVAL);
        }
        let mut list = Vec::collect(core::iter::repeat_n(0, count))?;
        cx.copy_all(list.as_mut_bytes(), groups)?;
        if list.contains(&credentials::NO_ID) {
            return Err(Error::INVAL);
        }
        list.sort_unstable();
        let list = Arc::new(list)?;
        self.thread(cx, caller.pid).0.get_mut(caller.pid)?.supplementary = list;
        Ok(())
    }

    fn groups(&self, cx: &Context, pid: Pid, into: Sink<'_>) -> Result<usize> {
        let (tree, pid) = self.thread(cx, pid);
        let list = tree.get(pid)?.supplementary.clone();
        drop(tree);
        let fitting = Source::from(list.as_bytes()).take(into.len());
        cx.copy_all(into, fitting).map(|()| list.len())
    }

    fn in_group(&self, cx: &Context, group: u32) -> Result<bool> {
        let (tree, caller) = self.thread(cx, Pid::of_caller(cx));
        Ok(tree.get(caller)?.supplementary.binary_search(&group).is_ok())
    }

    fn limit(
        &self,
        cx: &Context,
        pid: Pid,
        resource: Resource,
        new: Option<Limit>,
    ) -> Result<Limit> {
        let (mut tree, pid) = self.table.lock(cx, |tree| {
            tree.reach_thread(Pid::of_caller(cx))?;
            tree.reach_thread(pid)
        });
        let caller = tree.describe(Pid::of_caller(cx))?;
        let target = tree.get_mut(pid)?;
        let owner = &target.description.credentials;
        if pid != caller.pid && !credentials::may_limit(&caller.credentials, owner) {
            return Err(Error::PERM);
        }
        let old = target.limits.get(resource)?;
        if let Some(new) = new {
            target.limits.set(resource, new, &caller.credentials)?;
        }
        Ok(old)
    }
}
