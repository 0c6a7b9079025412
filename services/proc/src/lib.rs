//! Process ids, credentials, groups and sessions.
//!
//! The processes form one tree, in which nearly every rule looks at several of them, so one lock
//! guards it. Nothing is called or copied under that lock.

#![no_std]
#![forbid(unsafe_code)]

mod credentials;
mod groups;
mod limits;
mod threads;
mod tree;

use mortise_fallible::{Arc, Vec};
use mortise_interfaces::processes::{
    Awaited, Change, Credentials, Departure, Description, Event, IdChange, IdKind, Kinship, Limit,
    MAX_GROUPS, Pid, PrivilegeChange, Privileges, Processes, Recipient, Resource, Selector, Usage,
};
use mortise_service::{Context, Error, Mutex, Result, Service, Sink, Source};
use tree::Tree;
use zerocopy::IntoBytes;

/// What `proc` calls: nothing.
pub struct Peers {}

/// The `proc` service.
pub struct Server {
    tree: Mutex<Tree>,
    initial_limits: limits::Limits,
}

impl Service for Server {
    type Interface = dyn Processes;
    type Peers = Peers;

    fn start(cx: &Context, _: Peers) -> Result<Self> {
        let initial_limits = limits::Limits::new(cx.frame_counts().total);
        Ok(Self { tree: Mutex::default(), initial_limits })
    }
}

impl Server {
    /// Runs `act` on the locked tree, with the caller's process.
    fn as_caller<T>(&self, cx: &Context, act: impl FnOnce(&mut Tree, Pid) -> T) -> T {
        let mut tree = self.tree.lock(cx);
        let caller = tree.process_of(Pid::of_caller(cx));
        act(&mut tree, caller)
    }
}

impl Processes for Server {
    fn describe(&self, cx: &Context, pid: Pid) -> Result<Description> {
        self.tree.lock(cx).describe(pid)
    }

    fn next(&self, cx: &Context, after: Pid) -> Result<Option<Pid>> {
        Ok(self.tree.lock(cx).after(after).next().map(|record| record.description.pid))
    }

    fn fork(&self, cx: &Context) -> Result<Pid> {
        match Pid::of_caller(cx) {
            Pid::NONE => self.tree.lock(cx).plant(self.initial_limits),
            parent => self.tree.lock(cx).fork(parent),
        }
    }

    fn set_kinship(&self, cx: &Context, child: Pid, kinship: Kinship) -> Result<()> {
        self.as_caller(cx, |tree, caller| tree.set_kinship(caller, child, kinship))
    }

    fn set_adopting(&self, cx: &Context, adopts: bool) -> Result<()> {
        self.as_caller(cx, |tree, caller| tree.get_mut(caller).map(|record| record.adopts = adopts))
    }

    fn add_thread(&self, cx: &Context) -> Result<Pid> {
        self.tree.lock(cx).add_thread(Pid::of_caller(cx))
    }

    fn remove_thread(&self, cx: &Context, tid: Pid) -> Result<()> {
        self.tree.lock(cx).remove_thread(tid)
    }

    fn exec(&self, cx: &Context, user: Option<u32>, group: Option<u32>) -> Result<Credentials> {
        let (mut tree, tid) = (self.tree.lock(cx), Pid::of_caller(cx));
        let Description { pid, mut credentials, .. } = tree.describe(tid)?;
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
        self.as_caller(cx, |tree, caller| tree.exit(caller, end, usage))
    }

    fn report(&self, cx: &Context, pid: Pid, change: Change, usage: Usage) -> Result<Event> {
        self.tree.lock(cx).report(pid, change, usage)
    }

    fn wait(&self, cx: &Context, children: Selector, awaited: Awaited) -> Result<Option<Event>> {
        self.as_caller(cx, |tree, caller| tree.wait(caller, children, awaited))
    }

    fn discard(&self, cx: &Context, pid: Pid) -> Result<()> {
        self.tree.lock(cx).remove(pid)
    }

    fn recipient(&self, cx: &Context, chosen: Selector, after: Pid) -> Result<Option<Recipient>> {
        let tree = self.tree.lock(cx);
        let (sender, own) = tree.find_thread(Pid::of_caller(cx))?;
        let target = match chosen {
            Selector::Process(tid) => tree.find_thread(tid).ok().filter(|(it, _)| it.pid > after),
            _ => (tree.select(chosen, after).next())
                .map(|record| (&record.description, &record.description.credentials)),
        };
        Ok(target.map(|(target, theirs)| Recipient {
            pid: target.pid,
            permitted: target.pid == sender.pid || credentials::may_signal(own, theirs),
            same_session: sender.session == target.session,
        }))
    }

    fn set_group(&self, cx: &Context, pid: Pid, group: Pid) -> Result<()> {
        self.as_caller(cx, |tree, caller| tree.set_group(caller, pid, group))
    }

    fn new_session(&self, cx: &Context) -> Result<()> {
        self.as_caller(cx, Tree::new_session)
    }

    fn group_session(&self, cx: &Context, group: Pid) -> Result<Pid> {
        self.tree.lock(cx).group_session(group).ok_or(Error::SRCH)
    }

    fn is_orphaned(&self, cx: &Context, group: Pid) -> Result<bool> {
        Ok(self.tree.lock(cx).is_orphaned(group))
    }

    fn change_ids(&self, cx: &Context, kind: IdKind, change: IdChange) -> Result<Credentials> {
        let mut tree = self.tree.lock(cx);
        let credentials = tree.credentials_mut(Pid::of_caller(cx))?;
        credentials::change(credentials, kind, change).map(|()| *credentials)
    }

    fn change_privileges(&self, cx: &Context, change: PrivilegeChange) -> Result<Credentials> {
        let mut tree = self.tree.lock(cx);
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
        self.tree.lock(cx).get_mut(caller.pid)?.supplementary = list;
        Ok(())
    }

    fn groups(&self, cx: &Context, pid: Pid, into: Sink<'_>) -> Result<usize> {
        let tree = self.tree.lock(cx);
        let list = tree.get(tree.process_of(pid))?.supplementary.clone();
        drop(tree);
        let fitting = Source::from(list.as_bytes()).take(into.len());
        cx.copy_all(into, fitting).map(|()| list.len())
    }

    fn in_group(&self, cx: &Context, group: u32) -> Result<bool> {
        self.as_caller(cx, |tree, caller| {
            Ok(tree.get(caller)?.supplementary.binary_search(&group).is_ok())
        })
    }

    fn limit(
        &self,
        cx: &Context,
        pid: Pid,
        resource: Resource,
        new: Option<Limit>,
    ) -> Result<Limit> {
        let mut tree = self.tree.lock(cx);
        let (caller, pid) = (tree.describe(Pid::of_caller(cx))?, tree.process_of(pid));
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
