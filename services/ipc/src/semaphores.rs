//! A set of semaphores.
//!
//! Whoever changes a value also carries out the queued operations that this makes possible. So
//! they are served in order, and one that waits for zero cannot miss it.

use crate::now;
use mortise_fallible::{HashMap, Vec};
use mortise_interfaces::ipc::{Detail, SemaphoreFact};
use mortise_interfaces::processes::Pid;
use mortise_service::{Context, Error, Result};
use zerocopy::{FromBytes, IntoBytes};

pub const MAX_VALUE: u16 = 32_767;

const NO_WAIT: u16 = 0o4000;
const UNDO: u16 = 0x1000;

/// `struct sembuf`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Operation {
    pub number: u16,
    /// What to add. Zero waits for the value to be zero.
    pub change: i16,
    flags: u16,
}

impl Operation {
    pub fn is_undone(&self) -> bool {
        self.flags & UNDO != 0
    }
}

/// Operations that are carried out together. Their numbers are within the set.
pub struct Request {
    pub thread: u32,
    pub process: Pid,
    pub operations: Vec<Operation>,
}

#[derive(Clone, Copy)]
pub enum Outcome {
    Ended(Result<()>),
    /// This operation cannot be carried out yet.
    Blocked(Operation),
}

#[derive(Clone, Copy, Default)]
struct Semaphore {
    value: u16,
    last_user: Pid,
}

#[derive(Default)]
pub struct Set {
    semaphores: Vec<Semaphore>,
    /// What the end of a process adds to each semaphore.
    debts: HashMap<Pid, Vec<i16>>,
    /// Oldest first. A request stays until its thread has collected the outcome.
    queue: Vec<(Request, Outcome)>,
    operated: u64,
}

impl Set {
    pub fn new(count: usize) -> Result<Self> {
        let mut set = Self::default();
        set.semaphores.resize_with(count, Semaphore::default)?;
        Ok(set)
    }

    pub fn detail(&self) -> Detail {
        Detail::Set { count: self.semaphores.len() as u64, operated: self.operated }
    }

    /// Carries out `request`, or else queues it.
    pub fn submit(&mut self, cx: &Context, request: Request) -> Result<Outcome> {
        if request.operations.iter().any(Operation::is_undone)
            && !self.debts.contains_key(&request.process)
        {
            self.debts.insert(request.process, Vec::collect(self.semaphores.iter().map(|_| 0))?)?;
        }
        let outcome = self.attempt(cx, &request);
        match outcome {
            Outcome::Blocked(_) => self.queue.push((request, outcome))?,
            Outcome::Ended(Ok(())) => self.serve_queue(cx),
            Outcome::Ended(Err(_)) => {}
        }
        Ok(outcome)
    }

    /// Carries out all of `request` or nothing.
    fn attempt(&mut self, cx: &Context, request: &Request) -> Outcome {
        let mut debts = self.debts.get_mut(&request.process);
        let mut apply = |operation: &Operation, sign: i32| {
            let (number, change) = (usize::from(operation.number), i32::from(operation.change));
            let semaphore = &mut self.semaphores[number];
            let value = i32::from(semaphore.value) + sign * change;
            if value < 0 || (change == 0 && value != 0) {
                let waits = operation.flags & NO_WAIT == 0;
                let refused = Outcome::Ended(Err(Error::AGAIN));
                return Err(if waits { Outcome::Blocked(*operation) } else { refused });
            }
            let out_of_range = Outcome::Ended(Err(Error::RANGE));
            if value > MAX_VALUE.into() {
                return Err(out_of_range);
            }
            if let Some(debts) = debts.as_mut().filter(|_| operation.is_undone()) {
                let debt = i32::from(debts[number]) - sign * change;
                debts[number] = debt.try_into().map_err(|_| out_of_range)?;
            }
            semaphore.value = value as u16;
            Ok(())
        };
        for (done, operation) in request.operations.iter().enumerate() {
            if let Err(outcome) = apply(operation, 1) {
                // Each step back leads to a state that there has been, so none fails.
                request.operations[..done].iter().rev().for_each(|done| _ = apply(done, -1));
                return outcome;
            }
        }
        for operation in &request.operations {
            self.semaphores[usize::from(operation.number)].last_user = request.process;
        }
        self.operated = now(cx);
        Outcome::Ended(Ok(()))
    }

    /// Carries out what has become possible. Requests that only wait for zero go first.
    fn serve_queue(&mut self, cx: &Context) {
        let mut queue = core::mem::take(&mut self.queue);
        let mut serve = |alters: bool| {
            queue.iter_mut().any(|(request, outcome)| {
                let due = matches!(outcome, Outcome::Blocked(_))
                    && request.operations.iter().any(|one| one.change != 0) == alters;
                if due {
                    *outcome = self.attempt(cx, request);
                }
                // A change may help a request that has been passed over.
                due && alters && matches!(outcome, Outcome::Ended(Ok(())))
            })
        };
        while serve(false) || serve(true) {}
        self.queue = queue;
    }

    /// How the queued request of `thread` ended, if it has.
    pub fn outcome(&self, thread: u32) -> Option<Result<()>> {
        match self.queue.iter().find(|(request, _)| request.thread == thread)? {
            (_, Outcome::Ended(result)) => Some(*result),
            (_, Outcome::Blocked(_)) => None,
        }
    }

    pub fn dequeue(&mut self, thread: u32) {
        self.queue.retain(|(request, _)| request.thread != thread);
    }

    pub fn fact(&self, number: u32, fact: SemaphoreFact) -> Result<u32> {
        let semaphore = self.semaphores.get(number as usize).ok_or(Error::INVAL)?;
        let awaiting = |sign| {
            let waits =
                |one: &Operation| (one.number.into(), one.change.signum()) == (number, sign);
            let blocked = |outcome: &&Outcome| matches!(outcome, Outcome::Blocked(on) if waits(on));
            self.queue.iter().map(|(_, outcome)| outcome).filter(blocked).count() as u32
        };
        Ok(match fact {
            SemaphoreFact::Value => semaphore.value.into(),
            SemaphoreFact::LastUser => semaphore.last_user.0,
            SemaphoreFact::AwaitingRise => awaiting(-1),
            SemaphoreFact::AwaitingZero => awaiting(0),
        })
    }

    pub fn values(&self) -> impl Iterator<Item = u16> {
        self.semaphores.iter().map(|semaphore| semaphore.value)
    }

    /// Sets the values from `first` on, and cancels what would be undone to them.
    pub fn assign(&mut self, cx: &Context, by: Pid, first: usize, values: &[u16]) -> Result<()> {
        if values.iter().any(|&value| value > MAX_VALUE) {
            return Err(Error::RANGE);
        }
        let range = first..first + values.len();
        let semaphores = self.semaphores.get_mut(range.clone()).ok_or(Error::INVAL)?;
        for (semaphore, &value) in semaphores.iter_mut().zip(values) {
            *semaphore = Semaphore { value, last_user: by };
        }
        self.debts.values_mut().for_each(|debts| debts[range.clone()].fill(0));
        self.serve_queue(cx);
        Ok(())
    }

    /// Settles the debts of a process that has ended, and says whether it had any.
    pub fn undo(&mut self, cx: &Context, process: Pid) -> bool {
        let Some(debts) = self.debts.remove(&process) else { return false };
        for (semaphore, debt) in self.semaphores.iter_mut().zip(debts) {
            if debt != 0 {
                let value = semaphore.value.saturating_add_signed(debt).min(MAX_VALUE);
                *semaphore = Semaphore { value, last_user: process };
            }
        }
        self.serve_queue(cx);
        true
    }
}
