//! The two things that a call to a service is repeated for: readiness, and the end of a restart.

use crate::task::Task;
use core::time::Duration;
use mortise_service::{Error, Instant, Readiness, Result, Token};

/// How long a call waits for a service to come back. A crash loop is given up sooner.
const RESTART_PATIENCE: Duration = Duration::from_secs(30);
/// How often it looks. A service that is down has no token to sleep on.
pub const RESTART_POLL: Duration = Duration::from_millis(10);

/// The deadline of a caller that does not wait at all, and takes `AGAIN` for an answer.
pub const AT_ONCE: Instant = Instant(0);

/// Repeats `call` while it fails with `AGAIN`, sleeping on `token` in between. It fails as
/// [`Task::wait`] does.
#[inline]
pub fn until_ready<T>(
    task: &Task,
    token: Option<Token>,
    deadline: Instant,
    call: impl FnMut() -> Result<T>,
) -> Result<T> {
    until_hopeful(task, token, deadline, |_| true, call)
}

/// The same, but it spares itself a call whose refusal the token foretells: one in a state of
/// readiness that is not `hopeful`.
#[inline(always)]
pub fn until_hopeful<T>(
    task: &Task,
    token: Option<Token>,
    deadline: Instant,
    hopeful: impl Fn(Readiness) -> bool,
    mut call: impl FnMut() -> Result<T>,
) -> Result<T> {
    let Some(token) = token.filter(|_| deadline != AT_ONCE) else { return call() };
    loop {
        // Read before the call, so that no change after its refusal is missed.
        let seen = task.shim.peers.programs.sequence(token);
        let is_hopeful = seen.is_none_or(|seen| hopeful(seen.readiness()));
        match if is_hopeful { call() } else { Err(Error::AGAIN) } {
            Err(Error::AGAIN) => task.wait(&[(token, seen.ok_or(Error::IO)?)], deadline)?,
            result => return result,
        }
    }
}

/// Repeats `call` for a while if its service is down. It must name no handle of that service.
pub fn until_restarted<T>(task: &Task, mut call: impl FnMut() -> Result<T>) -> Result<T> {
    let mut limit = None;
    loop {
        let result = call();
        if !matches!(result, Err(Error::RESTARTED_UNDELIVERED)) {
            return result;
        }
        let now = task.cx.now();
        if now >= *limit.get_or_insert(now + RESTART_PATIENCE) {
            return result;
        }
        match task.wait(&[], now + RESTART_POLL) {
            Ok(()) | Err(Error::TIMEDOUT) => {}
            // On Linux these calls do not sleep, so no program expects `EINTR` of them.
            Err(_) => return Err(crate::signal::RESTART_ALWAYS),
        }
    }
}

/// For a call that is safe to repeat, it makes no difference whether it was delivered.
pub fn repeatable(error: Error) -> Error {
    if error.is_restart() { Error::RESTARTED_UNDELIVERED } else { error }
}
