//! The locks on one file. Those of one owner never overlap, nor touch if they are of one mode.

use mortise_fallible::{OutOfMemory, Vec};
use mortise_interfaces::locks::{Mode, Span};
use mortise_interfaces::processes::Pid;
use mortise_service::Handle;

/// A [`Holder`](mortise_interfaces::locks::Holder), with the open file filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    WholeFile(Handle),
    OpenFile(Handle),
    Table(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock {
    pub owner: Owner,
    pub mode: Mode,
    pub span: Span,
    /// Who took it.
    pub process: Pid,
}

impl Lock {
    fn excludes(&self, other: &Self) -> bool {
        let is_whole = |lock: &Self| matches!(lock.owner, Owner::WholeFile(_));
        self.owner != other.owner
            && is_whole(self) == is_whole(other)
            && (self.mode == Mode::Exclusive || other.mode == Mode::Exclusive)
            && overlap(self.span, other.span)
    }
}

fn overlap(one: Span, other: Span) -> bool {
    one.start < other.end && other.start < one.end
}

#[derive(Default)]
pub struct Held(Vec<Lock>);

impl Held {
    pub fn all(&self) -> &[Lock] {
        &self.0
    }

    /// The lowest of the locks that keep `wanted` out.
    pub fn obstacle(&self, wanted: &Lock) -> Option<Lock> {
        self.0
            .iter()
            .filter(|lock| lock.excludes(wanted))
            .min_by_key(|lock| lock.span.start)
            .copied()
    }

    /// Adds `new`, to which there is no obstacle. A failure changes nothing.
    pub fn set(&mut self, mut new: Lock) -> Result<(), OutOfMemory> {
        self.0.reserve(2)?;
        self.clear(new.owner, new.span)?;
        self.0.retain(|lock| {
            let joins = (lock.owner, lock.mode) == (new.owner, new.mode)
                && (lock.span.end == new.span.start || lock.span.start == new.span.end);
            if joins {
                new.span.start = new.span.start.min(lock.span.start);
                new.span.end = new.span.end.max(lock.span.end);
            }
            !joins
        });
        self.0.push(new)
    }

    /// Takes `span` out of the locks of `owner`. It allocates only to split one.
    pub fn clear(&mut self, owner: Owner, span: Span) -> Result<(), OutOfMemory> {
        let affected = |lock: &Lock| lock.owner == owner && overlap(lock.span, span);
        let surrounds = |lock: &&Lock| lock.span.start < span.start && span.end < lock.span.end;
        if let Some(&lock) = self.0.iter().filter(|lock| affected(lock)).find(surrounds) {
            self.0.push(Lock { span: Span { start: span.end, ..lock.span }, ..lock })?;
        }
        for lock in self.0.iter_mut().filter(|lock| affected(lock)) {
            if lock.span.start < span.start {
                lock.span.end = span.start;
            } else {
                lock.span.start = span.end;
            }
        }
        self.0.retain(|lock| lock.span.start < lock.span.end);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const BYTES: u64 = 12;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn locks_are_the_longest_runs_of_a_model_that_keeps_each_byte(
            steps in prop::collection::vec((0..2usize, 0..3usize, 0..BYTES, 1..BYTES), 0..40),
        ) {
            let (mut held, mut model) = (Held::default(), [[None; BYTES as usize]; 2]);
            for (table, mode, start, length) in steps {
                let span = Span { start, end: BYTES.min(start + length) };
                let (owner, bytes) = (Owner::Table(table as u64), start as usize..span.end as usize);
                let mode = [None, Some(Mode::Shared), Some(Mode::Exclusive)][mode];
                if let Some(mode) = mode {
                    let lock = Lock { owner, mode, span, process: Pid::INIT };
                    let mut theirs = model[1 - table][bytes.clone()].iter().flatten();
                    let refused = theirs.any(|&other| (other, mode) != (Mode::Shared, Mode::Shared));
                    prop_assert_eq!(held.obstacle(&lock).is_some(), refused);
                    if refused {
                        continue;
                    }
                    held.set(lock).unwrap();
                } else {
                    held.clear(owner, span).unwrap();
                }
                model[table][bytes].fill(mode);

                let (mut start, mut runs) = (0, 0);
                for run in model[table].chunk_by(|one, next| one == next) {
                    let span = Span { start, end: start + run.len() as u64 };
                    if let Some(mode) = run[0] {
                        let lock = Lock { owner, mode, span, process: Pid::INIT };
                        prop_assert!(held.all().contains(&lock));
                        runs += 1;
                    }
                    start = span.end;
                }
                prop_assert_eq!(held.all().iter().filter(|lock| lock.owner == owner).count(), runs);
            }
        }
    }
}
