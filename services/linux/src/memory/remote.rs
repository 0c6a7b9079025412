//! The memory of another process. A thread visits the other address space for one copy at a time,
//! and is back in its own before anything else can depend on that.

use super::{AddressSpace, PAGE};
use crate::task::Task;
use crate::user::UserAddr;
use mortise_interfaces::pager::Region;
use mortise_service::system::{PageRange, Permissions, Sharing};
use mortise_service::{Error, Result};

impl AddressSpace {
    /// Fills `into` from `address` up to the first page that cannot be read, and returns how far
    /// that is. The task need not run here.
    pub fn peek(&self, task: &Task, address: UserAddr, into: &mut [u8]) -> Result<usize> {
        let from = address.source(into.len());
        self.visit(task, into.len(), |done| task.cx.copy(&mut into[done..], from.skip(done)))
    }

    /// The same for writing.
    pub fn poke(&self, task: &Task, address: UserAddr, from: &[u8]) -> Result<usize> {
        let length = from.len();
        self.visit(task, length, |done| {
            task.cx.copy(address.sink(length).skip(done), &from[done..])
        })
    }

    /// The same, as a debugger does it: a private page that cannot be written is made writable for
    /// a moment, and so becomes the program's own copy.
    pub fn patch(&self, task: &Task, address: UserAddr, from: &[u8]) -> Result<usize> {
        let (cx, mem, mut done) = (&task.cx, task.shim.peers.mem, 0);
        while done < from.len() {
            let at = address.offset(done);
            let page =
                PageRange { start: at.0 / PAGE * PAGE, end: (at.0 | (PAGE - 1)).saturating_add(1) };
            let piece = &from[done..from.len().min(done + (page.end - at.0) as usize)];
            let region =
                mem.region(cx, self.layout, at.0)?.filter(|region| region.range.start <= at.0);
            let Some(Region { permissions, sharing, .. }) = region else { break };
            let protect =
                |permissions| mem.protect(cx, self.layout, page, permissions, task.memory_limits());
            let count = if permissions.contains(Permissions::WRITE) || sharing == Sharing::Shared {
                self.poke(task, at, piece)?
            } else {
                protect(permissions | Permissions::READ | Permissions::WRITE)?;
                let count = self.poke(task, at, piece);
                protect(permissions).and(count)?
            };
            done += count;
            if count == 0 {
                break;
            }
        }
        Ok(done)
    }

    /// Repeats `copy`, which is told how far it has come, while its faults can be resolved.
    fn visit(
        &self,
        task: &Task,
        length: usize,
        mut copy: impl FnMut(usize) -> usize,
    ) -> Result<usize> {
        let (programs, mem) = (task.shim.peers.programs, task.shim.peers.mem);
        self.attach(task)?;
        let (mut done, mut stopped) = (copy(0), Ok(()));
        while done < length
            && stopped.is_ok()
            && let Some(fault) = programs.take_copy_fault()
        {
            stopped = mem.fault(&task.cx, self.layout, fault.address, fault.access);
            if stopped.is_ok() {
                done += copy(done);
            }
        }
        task.memory.attach(task)?;
        if stopped == Err(Error::NOMEM) && done == 0 { Err(Error::NOMEM) } else { Ok(done) }
    }
}
