//! The memory of another process. A thread visits the other address space for one copy at a time,
//! and is back in its own before anything else can depend on that.

use super::AddressSpace;
use crate::task::Task;
use crate::user::UserAddr;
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
