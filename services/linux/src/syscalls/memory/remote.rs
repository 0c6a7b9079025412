//! Copying between the memories of two processes, through a buffer of the shim's.

use crate::io::{Buffer, partial};
use crate::memory::AddressSpace;
use crate::syscalls::io::buffers;
use crate::task::Task;
use crate::user::UserAddr;
use mortise_fallible::Vec;
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Result};

/// The most that is held at a time.
const RELAY_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
enum Direction {
    FromRemote,
    ToRemote,
}

/// The address and the length of an array of `struct iovec`.
type Vector = (UserAddr, u64);

pub fn process_vm_readv(
    task: &mut Task,
    pid: Pid,
    local: UserAddr,
    local_count: u64,
    remote: UserAddr,
    remote_count: u64,
    flags: u64,
) -> Result<usize> {
    transfer(task, pid, (local, local_count), (remote, remote_count), flags, Direction::FromRemote)
}

pub fn process_vm_writev(
    task: &mut Task,
    pid: Pid,
    local: UserAddr,
    local_count: u64,
    remote: UserAddr,
    remote_count: u64,
    flags: u64,
) -> Result<usize> {
    transfer(task, pid, (local, local_count), (remote, remote_count), flags, Direction::ToRemote)
}

fn transfer(
    task: &Task,
    pid: Pid,
    local: Vector,
    remote: Vector,
    flags: u64,
    direction: Direction,
) -> Result<usize> {
    if flags != 0 {
        return Err(Error::INVAL);
    }
    let read =
        |(vector, count): Vector| buffers(task, vector, count.try_into().or(Err(Error::INVAL))?);
    let (local, remote) = (read(local)?, read(remote)?);
    let process = task.shim.process_of_thread(&task.cx, pid)?;
    let memory = process.resources.lock(&task.cx).as_ref().map(|own| own.memory.clone());
    let memory = memory.ok_or(Error::SRCH)?;
    let mut total = 0;
    // Asking afterwards keeps out of a program that gains privileges in between.
    let result = task.require_insight(&process).and_then(|()| match direction {
        Direction::FromRemote => {
            relay(task, (&memory, &remote), (&task.memory, &local), &mut total)
        }
        Direction::ToRemote => relay(task, (&task.memory, &local), (&memory, &remote), &mut total),
    });
    AddressSpace::release(memory, task.shim, &task.cx);
    result.map(|()| total).or_else(|error| partial(total, error))
}

/// Copies until one list of buffers ends, and counts the bytes in `total`.
fn relay(
    task: &Task,
    (source, from): (&AddressSpace, &[Buffer]),
    (target, to): (&AddressSpace, &[Buffer]),
    total: &mut usize,
) -> Result<()> {
    let mut held = Vec::new();
    held.resize_with(RELAY_BYTES, || 0)?;
    let mut lists = [from, to].map(|list| list.iter().copied());
    let mut current = lists.each_mut().map(Iterator::next);
    while let [Some(from), Some(to)] = current {
        let piece = &mut held[..from.length.min(to.length).min(RELAY_BYTES)];
        let read = source.peek(task, from.address, piece)?;
        let count = target.poke(task, to.address, &piece[..read])?;
        *total += count;
        if count < piece.len() {
            return Err(Error::FAULT);
        }
        for ((slot, list), Buffer { address, length }) in
            current.iter_mut().zip(&mut lists).zip([from, to])
        {
            let rest = Buffer { address: address.offset(count), length: length - count };
            *slot = if rest.length > 0 { Some(rest) } else { list.next() };
        }
    }
    Ok(())
}
