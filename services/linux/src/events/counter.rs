//! `eventfd`: a counter that writes add to and reads take from.

use crate::descriptor::{Kind, Label, Polling};
use crate::io::wait::until_ready;
use crate::io::{self, Buffer, Transfer};
use crate::task::Task;
use mortise_service::{Beacon, Context, Error, Mutex, Readiness, Result, Source, Token};

const MAX_COUNT: u64 = u64::MAX - 1;

/// How much a read takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taking {
    All,
    One,
}

pub struct Counter {
    count: Mutex<u64>,
    taking: Taking,
    beacon: Beacon,
}

impl Counter {
    pub fn new(cx: &Context, count: u32, taking: Taking) -> Result<Self> {
        let count = count.into();
        Ok(Self { count: Mutex::new(count), taking, beacon: Beacon::new(cx, readiness(count))? })
    }

    fn take(&self, cx: &Context) -> Result<u64> {
        let mut count = self.count.lock(cx);
        let taken = match (*count, self.taking) {
            (0, _) => return Err(Error::AGAIN),
            (_, Taking::One) => 1,
            (all, Taking::All) => all,
        };
        *count -= taken;
        self.beacon.publish(readiness(*count));
        Ok(taken)
    }

    fn add(&self, cx: &Context, amount: u64) -> Result<()> {
        if amount > MAX_COUNT {
            return Err(Error::INVAL);
        }
        let mut count = self.count.lock(cx);
        *count = count.checked_add(amount).filter(|&sum| sum <= MAX_COUNT).ok_or(Error::AGAIN)?;
        // Every write is an edge, since some event loops never read their counter.
        self.beacon.publish(readiness(*count));
        Ok(())
    }
}

fn readiness(count: u64) -> Readiness {
    match count {
        0 => Readiness::WRITABLE,
        MAX_COUNT => Readiness::READABLE,
        _ => Readiness::READABLE | Readiness::WRITABLE,
    }
}

impl Kind for Counter {
    fn polling(&self) -> Polling {
        Polling::Token(self.beacon.token())
    }

    fn label(&self) -> Label {
        Label::Anonymous("[eventfd]")
    }

    fn token(&self, _: &Task) -> Option<Token> {
        Some(self.beacon.token())
    }

    fn read(&self, task: &Task, transfer: Transfer, buffers: &[Buffer]) -> Result<usize> {
        super::read_record(task, self, transfer, buffers, || self.take(&task.cx))
    }

    fn write(&self, task: &Task, transfer: Transfer, sources: &[Source<'_>]) -> Result<usize> {
        io::write_with(task, transfer.position, sources, |_, from| {
            let mut amount = [0; size_of::<u64>()];
            if from.len() != amount.len() {
                return Err(Error::INVAL);
            }
            task.cx.copy_all(&mut amount[..], from)?;
            until_ready(task, self.token(task), transfer.deadline, || {
                self.add(&task.cx, u64::from_ne_bytes(amount)).map(|()| amount.len())
            })
        })
    }
}
