//! Process ids, credentials, groups and sessions.
//!
//! The processes form one tree, in which nearly every rule looks at several of them, so one lock
//! guards it. Nothing is called or copied under that lock.

#![no_std]
#![forbid(unsafe_code)]

mod credentials;
mod groups;
mod limits;
mod tree;

use mortise_fallible::{Arc, Vec};
use mortise_interfaces::processes::{
    Awaited, Change, Credentials, Departure, Description, Event, IdChange, IdKind, Limit,
    MAX_GROUPS, Pid, Processes, Recipient, Resource, Selector, Usage,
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

impl Processes for Server {
    fn describe(&self, cx: &Context, pid: Pid) -> Result<Description> {
        Ok(self.tree.lock(cx).get(pid)?.description)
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

    fn exec(&self, cx: &Context, user: Option<u32>, group: Option<u32>) -> Result<Credentials> {
        let mut tree = self.tree.lock(cx);
        let record = tree.get_mut(Pid::of_caller(cx))?;
        record.has_executed = true;
        credentials::exec(&mut record.description.credentials, user, group);
        Ok(record.description.credentials)
    }

    fn exit(&self, cx: &Context, end: Change, usage: Usage) -> Result<Departure> {
        self.tree.lock(cx).exit(Pid::of_caller(cx), end, usage)
    }

    fn report(&self, cx: &Context, pid: Pid, change: Change, usage: Usage) -> Result<Event> {
        self.tree.lock(cx).report(pid, change, usage)
    }

    fn wait(&self, cx: &Context, children: Selector, awaited: Awaited) -> Result<Option<Event>> {
        self.tree.lock(cx).wait(Pid::of_caller(cx), children, awaited)
    }

    fn discard(&self, cx: &Context, pid: Pid) -> Result<()> {
        self.tree.lock(cx).remove(pid)
    }

    fn recipient(&self, cx: &Context, chosen: Selector, after: Pid) -> Result<Option<Recipient>> {
        let tree = self.tree.lock(cx);
        let sender = &tree.get(Pid::of_caller(cx))?.description;
        let target = tree.select(chosen, after).next().map(|record| &record.description);
        Ok(target.map(|target| Recipient {
            pid: target.pid,
            permitted: credentials::may_signal(&sender.credentials, &target.credentials),
            same_session: sender.session == target.session,
        }))
    }

    fn set_group(&self, cx: &Context, pid: Pid, group: Pid) -> Result<()> {
        self.tree.lock(cx).set_group(Pid::of_caller(cx), pid, group)
    }

    fn new_session(&self, cx: &Context) -> Result<()> {
        self.tree.lock(cx).new_session(Pid::of_caller(cx))
    }

    fn group_session(&self, cx: &Context, group: Pid) -> Result<Pid> {
        self.tree.lock(cx).group_session(group).ok_or(Error::SRCH)
    }

    fn is_orphaned(&self, cx: &Context, group: Pid) -> Result<bool> {
        Ok(self.tree.lock(cx).is_orphaned(group))
    }

    fn change_ids(&self, cx: &Context, kind: IdKind, change: IdChange) -> Result<Credentials> {
        let mut tree = self.tree.lock(cx);
        let credentials = &mut tree.get_mut(Pid::of_caller(cx))?.description.credentials;
        credentials::change(credentials, kind, change).map(|()| *credentials)
    }

    fn set_groups(&self, cx: &Context, groups: Source<'_>) -> Result<()> {
        let caller = Pid::of_caller(cx);
        if !credentials::is_privileged(&self.describe(cx, caller)?.credentials) {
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
        self.tree.lock(cx).get_mut(caller)?.supplementary = list;
        Ok(())
    }

    fn groups(&self, cx: &Context, pid: Pid, into: Sink<'_>) -> Result<usize> {
        let list = self.tree.lock(cx).get(pid)?.supplementary.clone();
        let fitting = Source::from(list.as_bytes()).take(into.len());
        cx.copy_all(into, fitting).map(|()| list.len())
    }

    fn in_group(&self, cx: &Context, group: u32) -> Result<bool> {
        Ok(self.tree.lock(cx).get(Pid::of_caller(cx))?.supplementary.binary_search(&group).is_ok())
    }

    fn limit(
        &self,
        cx: &Context,
        pid: Pid,
        resource: Resource,
        new: Option<Limit>,
    ) -> Result<Limit> {
        let mut tree = self.tree.lock(cx);
        let caller = tree.get(Pid::of_caller(cx))?.description;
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
