//! The requests that a ring serves itself: polls, time-outs, and those that change or cancel others.

use crate::Host;
use crate::abi::{EXPIRED, op};
use crate::engine::{Engine, Turn};
use crate::request::{Action, Control, Filter, Id, Stage};
use mortise_service::{Error, Result};

impl<H: Host> Engine<'_, H> {
    pub fn control(&mut self, id: Id, control: Control) -> Turn {
        let result = match control {
            Control::Nothing => 0,
            Control::Refused(error) => return Err(error),
            Control::Guard { .. } => unreachable!("a guard has no turn of its own"),
            Control::Poll { events, repeats } => match self.watch(id, events)? as i32 {
                0 => return self.park(id),
                found if repeats && self.report(id, found) => return self.park(id),
                found => found,
            },
            Control::Timeout { when, count, .. } => {
                if count != 0 {
                    self.state.counted.push((self.state.completed + u64::from(count), id))?;
                }
                return self.park_until(id, when.instant(self.host));
            }
            Control::Cancel(filter) => self.cancel_matching(id, filter)?,
            Control::UpdatePoll { tag, new_tag, events: new_events } => {
                let poll = self.find_parked(tag, op::POLL_ADD)?;
                let request = &mut self.state.requests[poll];
                request.tag = new_tag.unwrap_or(tag);
                if let Action::Control(Control::Poll { events, .. }) = &mut request.action {
                    *events = new_events.unwrap_or(*events);
                }
                self.unpark(poll);
                self.turn(poll);
                0
            }
            Control::UpdateTimeout { tag, opcode, when } => {
                let timeout = self.find_parked(tag, opcode)?;
                self.state.counted.retain(|&(_, counted)| counted != timeout);
                self.unpark(timeout);
                // It takes the room that it has just left, and the lead is there already.
                self.park_until(timeout, when.instant(self.host)).and(Ok(0))?
            }
            Control::UpdateFiles { first, list, count } => {
                let fixture = self.ring.fixture();
                self.state.registry.update_files(self.host, fixture, first, list, count)? as i32
            }
            Control::CloseRegistered(index) => {
                let file = self.state.registry.replace(index, None)?.ok_or(Error::BADF)?;
                self.release(Some(file));
                0
            }
        };
        Ok(Some(result.into()))
    }

    fn find_parked(&self, tag: u64, opcode: u8) -> Result<Id> {
        let requests = &self.state.requests;
        let found = requests.ids().find(|&id| {
            requests
                .get(id)
                .is_some_and(|it| (it.tag, it.opcode, it.stage) == (tag, opcode, Stage::Parked))
        });
        found.ok_or(Error::NOENT)
    }

    /// Whether `id` names a request that has started, and is no guard.
    fn is_cancellable(&self, id: Id) -> bool {
        let request = self.state.requests.get(id);
        request.is_some_and(|it| it.stage != Stage::Queued && it.opcode != op::LINK_TIMEOUT)
    }

    fn cancel_matching(&mut self, canceller: Id, filter: Filter) -> Result<i32> {
        let mut count = 0;
        for id in self.state.requests.ids() {
            if !self.is_cancellable(id) {
                continue;
            }
            let (request, file) = (&self.state.requests[id], &self.state.requests[canceller].file);
            let has = |file| request.file.as_ref().is_some_and(|own| H::is_same(own, file));
            if filter.tag.is_none_or(|tag| tag == request.tag)
                && filter.opcode.is_none_or(|opcode| opcode == request.opcode)
                && file.as_ref().is_none_or(has)
            {
                let outcome = self.cancel(id);
                if !filter.takes_all {
                    return outcome.and(Ok(0));
                }
                count += 1;
            }
        }
        if filter.takes_all { Ok(count) } else { Err(Error::NOENT) }
    }

    /// Ends a request that has started. If a helper has it, this interrupts the helper and fails
    /// with `ALREADY`, since the call may yet succeed.
    fn cancel(&mut self, id: Id) -> Result<()> {
        match &mut self.state.requests[id].stage {
            Stage::Running { helper, is_cancelled } => {
                *is_cancelled = true;
                self.host.interrupt(*helper);
                return Err(Error::ALREADY);
            }
            Stage::Offered => self.state.crew.withdraw(id),
            Stage::Parked | Stage::Queued => {}
        }
        self.finish(id, Error::CANCELED.into());
        Ok(())
    }

    /// Ends every request but those that helpers have, and leaves nothing to follow those.
    pub fn cancel_all(&mut self) {
        for id in self.state.requests.ids() {
            if self.is_cancellable(id) && self.cancel(id).is_err() {
                let rest = self.state.requests[id].next.take();
                self.abandon(rest, false);
            }
        }
        self.abandon_queued();
    }

    /// Starts the time-out of a request that has begun to wait, unless that was done before.
    pub fn start_guard(&mut self, id: Id) {
        let Some(guard) = self.state.requests[id].guard else { return };
        let request = &self.state.requests[guard];
        if let (Stage::Queued, &Action::Control(Control::Guard { when, .. })) =
            (request.stage, &request.action)
            && let Err(error) = self.park_until(guard, when.instant(self.host))
        {
            self.state.requests[id].guard = None;
            self.fail_guard(guard, error);
            // A request must not wait without the limit that it was given.
            let _ = self.cancel(id);
        }
    }

    pub fn expire_guard(&mut self, guard: Id, of: Option<Id>) {
        let id = of.expect("a guard of nothing is refused");
        self.state.requests[id].guard = None;
        let error = self.cancel(id).err().unwrap_or(EXPIRED);
        self.fail_guard(guard, error);
    }
}
