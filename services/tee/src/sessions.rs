//! The open sessions, by the numbers that the normal world knows them by.

use mortise_fallible::Vec;
use mortise_service::{Context, Handle};
use mortise_ta::wire::Sessions;
use mortise_ta::{Failure, Result};

const MAX_SESSIONS: usize = 256;

#[derive(Clone, Copy)]
pub struct Session {
    pub application: &'static dyn Sessions,
    pub handle: Handle,
}

impl Session {
    pub fn close(self, cx: &Context) {
        // It fails if the application has died, which has ended the session too.
        let _ = self.application.close(cx, self.handle);
    }
}

#[derive(Default)]
pub struct Table {
    open: Vec<(u32, Session)>,
    last_number: u32,
}

impl Table {
    /// Gives `session` a number that is not zero, and that no session has had lately.
    pub fn insert(&mut self, session: Session) -> Result<u32> {
        if self.open.len() == MAX_SESSIONS {
            return Err(Failure::OUT_OF_MEMORY);
        }
        loop {
            self.last_number = self.last_number.checked_add(1).unwrap_or(1);
            if self.position(self.last_number).is_err() {
                self.open.push((self.last_number, session))?;
                return Ok(self.last_number);
            }
        }
    }

    fn position(&self, number: u32) -> Result<usize> {
        self.open.iter().position(|entry| entry.0 == number).ok_or(Failure::BAD_PARAMETERS)
    }

    pub fn get(&self, number: u32) -> Result<Session> {
        Ok(self.open[self.position(number)?].1)
    }

    pub fn remove(&mut self, number: u32) -> Result<Session> {
        Ok(self.open.swap_remove(self.position(number)?).1)
    }
}
