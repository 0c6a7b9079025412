//! Carries out a command, on its writer's thread and with no lock held.
//!
//! The answer is one line, whose first word is `done`, `failed` or `refused`.

use crate::command::{Action, Command};
use crate::keeper::Provoked;
use crate::timing::{ping, probe};
use core::fmt::Write;
use mortise_fallible::Vec;
use mortise_service::system::{FaultKind, ServiceState};
use mortise_service::{Context, Error, Result};

pub fn answer(cx: &Context, provoked: &Provoked, line: &[u8]) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let (id, status, action) = match Command::parse(cx, line) {
        Ok(Command::Service { id, status, action }) => (id, status, action),
        Ok(Command::Probe { access, count }) => {
            writeln!(text, "done {} ns per access, over {count}", probe(cx, access, count)?)?;
            return Ok(text);
        }
        Err(refusal) => return Ok(writeln!(text, "refused {refusal}").map(|()| text)?),
    };
    let name = status.name;
    // A panic or a hang stands in for a bug, and counts as one. A stray access only tries the walls.
    let provoke = |kind| match kind {
        FaultKind::Panic | FaultKind::Hang(_) => cx.service_fault(id, kind),
        _ => provoked.excuse(cx, &status, || cx.service_fault(id, kind)),
    };
    match action {
        _ if status.state == ServiceState::Failed => {
            writeln!(text, "failed {name}: the supervisor has given it up ({})", Error::IO)
        }
        Action::Kill if status.state == ServiceState::Down => {
            writeln!(text, "failed {name}: it is down already")
        }
        Action::Kill => {
            match provoked.excuse(cx, &status, || cx.service_kill(id, status.generation)) {
                Ok(()) => writeln!(text, "done {name}: killed"),
                Err(error) => writeln!(text, "failed {name}: {error}"),
            }
        }
        Action::Fault(kind) => match provoke(kind) {
            Err(error @ Error::RESTARTED_DELIVERED) => writeln!(text, "done {name}: {error}"),
            Err(error) => writeln!(text, "failed {name}: {error}"),
            Ok(()) => writeln!(text, "failed {name}: the access went through"),
        },
        Action::Ping { count } => match ping(cx, id, count) {
            Ok(mean) => writeln!(text, "done {mean} ns per round trip to {name}, over {count}"),
            Err(error) => writeln!(text, "failed {name}: {error}"),
        },
    }?;
    Ok(text)
}
