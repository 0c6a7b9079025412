//! Timing the kernel's mechanisms from inside a service.

use crate::command::Access;
use core::fmt;
use core::hint::black_box;
use mortise_service::system::{Group, ServiceId};
use mortise_service::{Context, Control, Readiness, Remote, Result};

/// So many repeats take an emulator a second or two.
const BETWEEN_HEARTBEATS: u32 = 50_000;

/// The time that one repeat took. It displays in nanoseconds.
pub struct Mean {
    tenths: u128,
}

impl fmt::Display for Mean {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.tenths / 10, self.tenths % 10)
    }
}

/// Kept apart, so that the loop has the registers to itself.
#[inline(never)]
fn time(cx: &Context, count: u32, repeat: impl Fn() -> Result<()>) -> Result<Mean> {
    let start = cx.now();
    for done in (0..count).step_by(BETWEEN_HEARTBEATS as usize) {
        if done > 0 {
            cx.heartbeat();
        }
        for _ in 0..BETWEEN_HEARTBEATS.min(count - done) {
            repeat()?;
        }
    }
    Ok(Mean { tenths: cx.now().since(start).as_nanos() * 10 / u128::from(count) })
}

/// Times empty calls.
pub fn ping(cx: &Context, service: ServiceId, count: u32) -> Result<Mean> {
    let callee = Remote::new(service.0);
    time(cx, count, move || Control::ping(&callee, cx))
}

/// Times accesses to a kernel object: a readiness token for a plain write, and otherwise a group.
pub fn probe(cx: &Context, access: Access, count: u32) -> Result<Mean> {
    if let Access::Write = access {
        let token = cx.token_new()?;
        let mean = time(cx, count, || {
            cx.publish(token, Readiness::READABLE);
            Ok(())
        });
        cx.token_free(token);
        return mean;
    }
    let Group { capability, object } = cx.group_new(None)?;
    let mean = if let Access::Read = access {
        time(cx, count, || cx.object_read(object, Group::WEIGHT).map(|word| _ = black_box(word)))
    } else {
        time(cx, count, || cx.object_write(object, &[[Group::WEIGHT as u64, 100]]))
    };
    cx.revoke(capability).and(mean)
}
