//! Process groups and sessions. They have no records of their own: one exists while it has a member.
//!
//! So whatever asks about a group needs the whole tree.

use crate::table::Tree;
use crate::tree::Record;
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Result, Stripes};

impl Tree<'_> {
    fn members(&self, group: Pid) -> impl Iterator<Item = &Record> {
        self.records(Stripes::ALL).filter(move |record| record.description.group == group)
    }

    pub fn group_session(&self, group: Pid) -> Option<Pid> {
        self.members(group).next().map(|member| member.description.session)
    }

    pub fn set_group(&mut self, caller: Pid, pid: Pid, group: Pid) -> Result<()> {
        let session = self.get(caller)?.description.session;
        let Record { description: target, has_executed, .. } = self.get(pid)?;
        if target.parent == caller {
            if target.session != session {
                return Err(Error::PERM);
            }
            if *has_executed {
                return Err(Error::ACCES);
            }
        } else if pid != caller {
            return Err(Error::SRCH);
        }
        if target.session == pid || (group != pid && self.group_session(group) != Some(session)) {
            return Err(Error::PERM);
        }
        self.get_mut(pid)?.description.group = group;
        self.note_name(group);
        Ok(())
    }

    pub fn new_session(&mut self, caller: Pid) -> Result<()> {
        if self.group_session(caller).is_some() {
            return Err(Error::PERM);
        }
        let description = &mut self.get_mut(caller)?.description;
        (description.group, description.session) = (caller, caller);
        self.note_name(caller);
        Ok(())
    }

    /// The group of `record`, if `record` ties it to a shell that could continue it. As on Linux,
    /// the first process is not taken for one.
    pub fn anchored_group(&self, record: &Record) -> Option<Pid> {
        let child = &record.description;
        let parent = &self.get(child.parent).ok()?.description;
        let controls = parent.session == child.session && parent.group != child.group;
        (controls && parent.pid != Pid::INIT && !record.is_zombie()).then_some(child.group)
    }

    pub fn is_orphaned(&self, group: Pid) -> bool {
        self.members(group).all(|member| self.anchored_group(member).is_none())
    }

    /// `group`, which has just lost a tie, if nobody is left to continue its stopped members.
    pub fn stranded(&self, group: Option<Pid>) -> Option<Pid> {
        group.filter(|&group| {
            self.members(group).any(|member| member.is_stopped) && self.is_orphaned(group)
        })
    }
}
