//! Carries out a command, on its writer's thread and with no lock held.
//!
//! The answer is one line, whose first word is `done`, `failed` or `refused`.

use crate::command::{Action, Command};
use crate::keeper::Provoked;
use core::fmt::Write;
use core::time::Duration;
use mortise_fallible::Vec;
use mortise_service::system::ServiceId;
use mortise_service::{Context, Control, Error, Remote, Result};

pub fn answer(cx: &Context, provoked: &Provoked, line: &[u8]) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let Command { id, status, action } = match Command::parse(cx, line) {
        Ok(command) => command,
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
            Ok(time) => {
                let tenths = time.as_nanos() * 10 / u128::from(count);
                let (whole, tenth) = (tenths / 10, tenths % 10);
                writeln!(text, "done {whole}.{tenth} ns per round trip to {name}, over {count}")
            }
            Err(error) => writeln!(text, "failed {name}: {error}"),
        },
    }?;
    Ok(text)
}

/// Times `count` empty calls. Kept apart, so that the loop has the registers to itself.
#[inline(never)]
fn ping(cx: &Context, service: ServiceId, count: u32) -> Result<Duration> {
    let (callee, start) = (Remote::new(service.0), cx.now());
    for _ in 0..count {
        Control::ping(&callee, cx)?;
    }
    Ok(cx.now().since(start))
}
