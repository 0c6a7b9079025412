//! Carries out a command, on its writer's thread and with no lock held.
//!
//! The answer is one line, whose first word is `done`, `failed` or `refused`.

use crate::command::{Action, Command};
use crate::keeper::Provoked;
use crate::timing::{ping, probe};
use core::fmt::Write;
use mortise_fallible::Vec;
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
    match action {
        Action::Fault(kind) => match provoked.excuse(cx, &status, || cx.service_fault(id, kind)) {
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
