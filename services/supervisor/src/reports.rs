//! The text of the files that only report. `docs/svcctl.md` describes it.

use core::fmt::Write;
use mortise_fallible::Vec;
use mortise_service::system::{Placement, ServiceState};
use mortise_service::{Context, PAGE_BYTES, Result};

/// Reading stops here even if the log grows as fast as it is read.
const MAX_LOG_BYTES: usize = 1 << 20;

pub fn services(cx: &Context) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for (_, status) in crate::services(cx) {
        let placement = match status.placement {
            Placement::Kernel => "kernel",
            Placement::Domain => "domain",
            Placement::Process => "process",
        };
        let state = match status.state {
            ServiceState::Up => "up",
            ServiceState::Down => "down",
            ServiceState::Failed => "failed",
        };
        write!(text, "{} {placement} {} {state} {}", status.name, status.generation, status.unit)?;
        // A panic's message may have several lines.
        let cause = status.last_death.split(u8::is_ascii_whitespace);
        for word in cause.filter(|word| !word.is_empty()) {
            text.push(b' ')?;
            text.extend_from_slice(word)?;
        }
        text.push(b'\n')?;
    }
    Ok(text)
}

pub fn stats(cx: &Context) -> Result<Vec<u8>> {
    let (all, mut text) = (cx.statistics()?, Vec::new());
    for (key, value) in [
        ("frames.total", all.frames.total),
        ("frames.free", all.frames.free),
        ("frames.programs", all.frames.programs),
        ("frames.tables", all.frames.tables),
        ("frames.system", all.frames.system),
        ("stacks.kernel", all.kernel_stacks),
        ("stacks.service", all.service_stacks),
        ("stacks.pooled", all.pooled_stacks),
        ("stacks.reuses", all.stack_reuses),
        ("stacks.waits", all.stack_waits),
        ("capabilities", all.capabilities),
        ("tokens", all.tokens),
        ("threads", all.threads),
        ("locks.spins", all.lock_spins),
        ("locks.waits", all.lock_waits),
        ("calls", all.calls),
        ("traps", all.traps),
        ("switches.domain", all.domain_switches),
        ("switches.space", all.space_switches),
        ("switches.thread", all.thread_switches),
        ("cpu.time_us", all.time_ns / 1000),
        ("cpu.energy_uj", all.energy_nj / 1000),
    ] {
        writeln!(text, "{key} {value}")?;
    }
    for (_, host) in crate::services(cx).filter(|(_, it)| it.name == it.unit) {
        writeln!(text, "frames.of.{} {}", host.name, host.frames)?;
    }
    Ok(text)
}

pub fn log(cx: &Context) -> Result<Vec<u8>> {
    let (mut text, mut position, mut piece) = (Vec::new(), 0, [0; PAGE_BYTES / 2]);
    let mut starts_mid_line = false;
    while text.len() < MAX_LOG_BYTES {
        let extent = cx.log_read(position, piece.as_mut_slice().into())?;
        if extent.bytes == 0 {
            break;
        }
        if extent.start != position {
            // The kernel has dropped what came before, with no regard for lines.
            text.clear();
            starts_mid_line = true;
        }
        text.extend_from_slice(&piece[..extent.bytes])?;
        position = extent.start + extent.bytes as u64;
    }
    if starts_mid_line && let Some(end) = text.iter().position(|&byte| byte == b'\n') {
        text.drain(..=end);
    }
    Ok(text)
}
