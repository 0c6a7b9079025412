//! Network stacks: which one each program and each NIC has.
//!
//! The stacks are the shim's `networks`, in that order. A NIC belongs to the one that calls its driver.

use super::origin::suggest;
use super::{Board, Device, Service};
use anyhow::Result;

/// The field of the shim's peers.
const FIELD: &str = "networks";

impl Board {
    /// The stacks that programs can have. The first is the default.
    pub(crate) fn stacks(&self) -> Vec<&Service> {
        let Some(shim) = self.services.last() else { return Vec::new() };
        let mut calls = shim.calls.iter().map(|&callee| &self.services[callee]);
        for peer in &shim.peers {
            let callees = calls.by_ref().take(peer.many.unwrap_or(1)).collect();
            if peer.name == FIELD {
                return callees;
            }
        }
        Vec::new()
    }

    /// The index of the stack whose driver has claimed NIC `rank`, or all NICs; or else zero. A
    /// machine's NICs are of one model, and are on the bus in the order of their tables.
    fn stack_of_nic(&self, rank: u8) -> u8 {
        let claimant = |wanted| {
            self.stacks().iter().position(|stack| {
                let mut claims = stack.calls.iter().flat_map(|&it| &self.services[it].devices);
                claims.any(|it| matches!(*it, Device::Function { rank, .. } if rank == wanted))
            })
        };
        claimant(Some(rank)).or_else(|| claimant(None)).unwrap_or(0) as u8
    }
}

/// Gives each program and each NIC of `board` its stack.
pub fn assign(mut board: Board) -> Result<Board> {
    let names: Vec<String> = board.stacks().iter().map(|stack| stack.name.clone()).collect();
    for program in &mut board.programs {
        let Some(wanted) = &program.network else { continue };
        let index = names.iter().position(|name| *name == wanted.value).ok_or_else(|| {
            let known = suggest(&wanted.value, names.iter().map(String::as_str));
            wanted.refuse(
                format!("`{}` is not a network stack of the shim's", wanted.value),
                format!("give that service `provides = \"{FIELD}\"`; otherwise, {known}"),
            )
        })?;
        program.stack = index as u8;
    }
    for rank in 0..board.interfaces.len() {
        board.interfaces[rank].stack = board.stack_of_nic(rank as u8);
    }
    Ok(board)
}
