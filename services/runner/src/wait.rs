//! The two things that a program can sleep on: tokens, and a word of its own memory.

use crate::task::Task;
use mortise_fallible::Vec;
use mortise_native::Watch;
use mortise_service::programs::{ThreadId, Wake};
use mortise_service::{Error, Instant, Result, Sequence, Token, Wire};

/// A thread that sleeps on a word. Waking it takes this off the process's list.
#[derive(Clone, Copy, PartialEq)]
pub struct Sleeper {
    address: u64,
    thread: ThreadId,
}

impl Task {
    /// Sleeps once. The caller looks again at what it waits for, unless this fails.
    fn sleep(&self, tokens: &[(Token, Sequence)], deadline: Instant) -> Result<()> {
        if self.due_signals() != 0 || self.must_end() {
            return Err(Error::INTR);
        }
        match self.server.peers.programs.wait(tokens, deadline)? {
            Wake::TimedOut => return Err(Error::TIMEDOUT),
            // Whoever meant to end the thread has said so first.
            Wake::Interrupted => _ = self.server.peers.programs.take_interrupt(),
            Wake::Woken => {}
        }
        Ok(())
    }

    pub fn wait(&self, watches: &mut [Watch], deadline: Instant) -> Result<()> {
        let mut tokens = Vec::new();
        tokens.reserve(watches.len())?;
        loop {
            tokens.clear();
            for watch in watches.iter_mut() {
                let token = Token::take(&[watch.token]).ok_or(Error::INVAL)?;
                watch.state = match self.server.peers.programs.sequence(token) {
                    Some(sequence) => tokens.push((token, sequence)).map(|()| sequence.0.into())?,
                    None => Watch::DEAD,
                };
            }
            if watches.iter().any(Watch::has_fired) {
                return Ok(());
            }
            self.sleep(&tokens, deadline)?;
        }
    }

    pub fn wait_on_word(&self, address: u64, expected: u32, deadline: Instant) -> Result<()> {
        let (cx, mut word) = (&self.cx, [0; 4]);
        let own = Sleeper { address, thread: ThreadId(cx.caller.thread) };
        let mut sleepers = self.process.sleepers.lock(cx);
        self.read(address, &mut word)?;
        if word != expected.to_ne_bytes() {
            return Err(Error::AGAIN);
        }
        sleepers.push(own)?;
        drop(sleepers);
        loop {
            let slept = self.sleep(&[], deadline);
            let mut sleepers = self.process.sleepers.lock(cx);
            let Some(place) = sleepers.iter().position(|it| *it == own) else { return Ok(()) };
            slept.inspect_err(|_| _ = sleepers.remove(place))?;
        }
    }

    pub fn wake_word(&self, address: u64, most: u32) -> u32 {
        let (mut sleepers, mut count) = (self.process.sleepers.lock(&self.cx), 0);
        while count < most
            && let Some(place) = sleepers.iter().position(|it| it.address == address)
        {
            self.server.peers.programs.wake(sleepers.remove(place).thread);
            count += 1;
        }
        count
    }
}
