//! The commands that `control` takes, from text to something that is safe to ask the kernel.

use crate::watchdog;
use core::fmt;
use mortise_service::system::{FaultKind, Placement, ServiceId, ServiceStatus, StrayTarget};
use mortise_service::{Context, Hang};

/// The longest command.
pub const MAX_BYTES: usize = 256;

const DEFAULT_PINGS: u32 = 10_000;
/// No signal interrupts a run of pings.
const MAX_PINGS: u32 = 1_000_000;

/// What to do to a service.
pub enum Action {
    Kill,
    Fault(FaultKind),
    Ping { count: u32 },
}

/// A way to use a kernel object.
#[derive(Clone, Copy)]
pub enum Access {
    Read,
    Write,
    CheckedWrite,
}

pub enum Command {
    Service { id: ServiceId, status: ServiceStatus, action: Action },
    Probe { access: Access, count: u32 },
}

/// Why a command was not carried out.
pub enum Refusal<'a> {
    Syntax,
    Service(&'a str),
    Fault(&'a str),
    Count(&'a str),
    InKernel(&'a str),
    OwnMemory(&'a str),
    Unwatched(&'a str),
}

impl fmt::Display for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax => write!(
                f,
                "expected `kill NAME`, `fault NAME panic`, `fault NAME hang [spin|deadlock|sleep]`, \
                 `fault NAME stray-read|stray-write [TARGET]`, `ping NAME [COUNT]` or \
                 `probe read|write|checked-write [COUNT]`"
            ),
            Self::Service(name) => write!(f, "unknown service `{name}`; `svcctl list` names them"),
            Self::Fault(name) => {
                write!(f, "unknown fault `{name}`; use panic, hang, stray-read or stray-write")
            }
            Self::Count(count) => write!(f, "`{count}` is not a count from 1 to {MAX_PINGS}"),
            Self::InKernel(name) => write!(
                f,
                "{name} is placed in the kernel, where nothing stops a stray access; \
                 choose a domain or a process"
            ),
            Self::Unwatched(name) => {
                write!(
                    f,
                    "the watchdog would not end such a hang in {name}; choose another service"
                )
            }
            Self::OwnMemory(name) => {
                write!(f, "the target's memory is {name}'s own; choose a target in another unit")
            }
        }
    }
}

impl Command {
    pub fn parse<'a>(cx: &Context, line: &'a [u8]) -> Result<Self, Refusal<'a>> {
        let mut words = str::from_utf8(line).map_err(|_| Refusal::Syntax)?.split_ascii_whitespace();
        let [Some(verb @ ("kill" | "fault" | "ping" | "probe")), Some(name), first, second, None] =
            core::array::from_fn(|_| words.next())
        else {
            return Err(Refusal::Syntax);
        };
        if verb == "probe" {
            let access = match (name, second) {
                ("read", None) => Access::Read,
                ("write", None) => Access::Write,
                ("checked-write", None) => Access::CheckedWrite,
                _ => return Err(Refusal::Syntax),
            };
            return Ok(Self::Probe { access, count: count(first)? });
        }
        let (id, status) = find(cx, name)?;
        let stray = |target: Option<_>| match status.placement {
            Placement::Kernel => Err(Refusal::InKernel(name)),
            _ => stray_target(cx, name, &status, target.unwrap_or("kernel")),
        };
        let patience = watchdog::patience(&status);
        let hang = |how, limit: Option<_>| {
            limit.map(|_| Action::Fault(FaultKind::Hang(how))).ok_or(Refusal::Unwatched(name))
        };
        let action = match (verb, first, second) {
            ("kill", None, None) => Action::Kill,
            ("fault", Some("hang"), None | Some("spin")) => hang(Hang::Spin, patience.running)?,
            ("fault", Some("hang"), Some("deadlock")) => hang(Hang::Deadlock, patience.running)?,
            ("fault", Some("hang"), Some("sleep")) => hang(Hang::Sleep, patience.sleeping)?,
            ("fault", Some("panic"), None) => Action::Fault(FaultKind::Panic),
            ("fault", Some("stray-read"), at) => Action::Fault(FaultKind::StrayRead(stray(at)?)),
            ("fault", Some("stray-write"), at) => Action::Fault(FaultKind::StrayWrite(stray(at)?)),
            ("fault", Some("panic" | "hang"), _) => return Err(Refusal::Syntax),
            ("fault", Some(other), _) => return Err(Refusal::Fault(other)),
            ("ping", text, None) => Action::Ping { count: count(text)? },
            _ => return Err(Refusal::Syntax),
        };
        Ok(Self::Service { id, status, action })
    }
}

fn count(text: Option<&str>) -> Result<u32, Refusal<'_>> {
    let Some(text) = text else { return Ok(DEFAULT_PINGS) };
    text.parse().ok().filter(|count| (1..=MAX_PINGS).contains(count)).ok_or(Refusal::Count(text))
}

fn find<'a>(cx: &Context, name: &'a str) -> Result<(ServiceId, ServiceStatus), Refusal<'a>> {
    let found = crate::services(cx).find(|(_, status)| *status.name == *name.as_bytes());
    found.ok_or(Refusal::Service(name))
}

fn stray_target<'a>(
    cx: &Context,
    name: &'a str,
    offender: &ServiceStatus,
    target: &'a str,
) -> Result<StrayTarget, Refusal<'a>> {
    let other = |target| match find(cx, target)? {
        (_, status) if status.unit == offender.unit => Err(Refusal::OwnMemory(name)),
        (id, _) => Ok(id),
    };
    Ok(match target.strip_prefix("direct:") {
        None if target == "kernel" => StrayTarget::Kernel,
        None => StrayTarget::Service(other(target)?),
        Some("kernel") => StrayTarget::DirectKernel,
        Some("top") => StrayTarget::DirectTop,
        Some("tables") => StrayTarget::DirectTables,
        Some(service) => StrayTarget::DirectService(other(service)?),
    })
}
