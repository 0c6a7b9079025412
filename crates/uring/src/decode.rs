//! From a submission to a request.

use crate::abi::{RequestFlags, Submission, op};
use crate::registry::Registry;
use crate::request::{Action, Control, Destination, Filter, Request, Stage, Target, When};
use crate::waits::Wait;
use crate::{Host, Manner, Prepared};
use core::time::Duration;
use mortise_service::{Error, Instant, Result};

/// `IORING_POLL_*`.
const POLL_REPEATS: u32 = 1;
const POLL_NEW_EVENTS: u32 = 2;
const POLL_NEW_TAG: u32 = 4;

/// `IORING_TIMEOUT_*`.
const ABSOLUTE: u32 = 1;
const UPDATE: u32 = 2;
const SINCE_BOOT: u32 = 4;
const DATE: u32 = 8;
const UPDATE_GUARD: u32 = 16;
const EXPIRY_SUCCEEDS: u32 = 32;

/// `IORING_ASYNC_CANCEL_*`.
const ALL: u32 = 1;
const BY_FILE: u32 = 2;
const ANY: u32 = 4;
const FILE_IS_REGISTERED: u32 = 8;
const BY_TAG: u32 = 16;
const BY_OPCODE: u32 = 32;

/// The request that `submission` stands for. One that is malformed is [`Control::Refused`].
#[inline]
pub fn request<H: Host>(host: &H, registry: &Registry<H>, submission: &Submission) -> Request<H> {
    let refused = |error| (Action::Control(Control::Refused(error)), None);
    let (action, target) = action(host, registry, submission).unwrap_or_else(refused);
    Request {
        tag: submission.tag,
        opcode: submission.opcode,
        flags: RequestFlags::from_bits_truncate(submission.flags),
        stage: Stage::Queued,
        target,
        file: None,
        action,
        next: None,
        guard: None,
        wait: Wait::NONE,
    }
}

fn require(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::INVAL) }
}

fn target(fd: i32, is_registered: bool) -> Target {
    if is_registered { Target::Registered(fd.cast_unsigned()) } else { Target::Descriptor(fd) }
}

#[inline]
fn action<H: Host>(
    host: &H,
    registry: &Registry<H>,
    submission: &Submission,
) -> Result<(Action<H::Call>, Option<Target>)> {
    let &Submission { opcode, fd, offset, address, length, options, file_slot, .. } = submission;
    let flags = RequestFlags::from_bits(submission.flags).ok_or(Error::INVAL)?;
    require(submission.personality == 0)?;
    if flags.contains(RequestFlags::BUFFER_SELECT) {
        return Err(Error::OPNOTSUPP);
    }
    let file = target(fd, flags.contains(RequestFlags::FIXED_FILE));
    let (control, target) = match opcode {
        op::NOP => (require(options == 0).and(Ok(Control::Nothing))?, None),
        op::POLL_ADD => {
            require(length & !POLL_REPEATS == 0 && offset == 0 && address == 0)?;
            (Control::Poll { events: options, repeats: length != 0 }, Some(file))
        }
        op::POLL_REMOVE => (poll_change(submission)?, None),
        op::TIMEOUT | op::LINK_TIMEOUT => (timeout(host, submission)?, None),
        op::TIMEOUT_REMOVE => (timeout_change(host, submission)?, None),
        op::ASYNC_CANCEL => {
            let is_registered =
                options & FILE_IS_REGISTERED != 0 || flags.contains(RequestFlags::FIXED_FILE);
            (cancel(submission)?, (options & BY_FILE != 0).then(|| target(fd, is_registered)))
        }
        op::FILES_UPDATE => {
            require(length != 0 && options == 0)?;
            (Control::UpdateFiles { first: offset as u32, list: address, count: length }, None)
        }
        op::CLOSE if file_slot != 0 => {
            (require(fd == 0).and(Ok(Control::CloseRegistered(file_slot - 1)))?, None)
        }
        _ => {
            if matches!(opcode, op::READ_FIXED | op::WRITE_FIXED) {
                registry.check_buffer(submission.buffer, address, length)?;
            }
            let Prepared { call, manner, has_file } = host.prepare(submission)?;
            if !has_file && flags.contains(RequestFlags::FIXED_FILE) {
                return Err(Error::BADF);
            }
            let destination = match file_slot {
                // The field means something else to an operation that makes no file.
                _ if !matches!(opcode, op::OPENAT | op::ACCEPT | op::SOCKET) => {
                    Destination::Descriptor
                }
                0 => Destination::Descriptor,
                u32::MAX => Destination::AnySlot,
                _ if matches!(manner, Manner::Repeated(_)) => return Err(Error::INVAL),
                _ => Destination::Slot(file_slot - 1),
            };
            let action = Action::Call { call: Some(call), manner, destination };
            return Ok((action, has_file.then_some(file)));
        }
    };
    require(submission.priority == 0 && submission.buffer == 0)?;
    Ok((Action::Control(control), target))
}

fn removal(tag: u64, opcode: u8) -> Control {
    Control::Cancel(Filter { tag: Some(tag), opcode: Some(opcode), takes_all: false })
}

fn poll_change(
    &Submission { offset, address, length, options, .. }: &Submission,
) -> Result<Control> {
    let new_tag = (length & POLL_NEW_TAG != 0).then_some(offset);
    let events = (length & POLL_NEW_EVENTS != 0).then_some(options);
    require(length & !(POLL_REPEATS | POLL_NEW_EVENTS | POLL_NEW_TAG) == 0)?;
    require(length != POLL_REPEATS)?;
    require((new_tag.is_some() || offset == 0) && (events.is_some() || options == 0))?;
    Ok(match length {
        0 => removal(address, op::POLL_ADD),
        _ => Control::UpdatePoll { tag: address, new_tag, events },
    })
}

/// The time of the `timespec` at `address`, on the clock that `options` name.
fn when(host: &impl Host, address: u64, options: u32) -> Result<When> {
    require(options & (SINCE_BOOT | DATE) != SINCE_BOOT | DATE)?;
    let [seconds, nanoseconds] = host.fetch::<[i64; 2]>(address)?.map(u64::try_from);
    let time = Duration::from_secs(seconds.map_err(|_| Error::INVAL)?)
        .saturating_add(Duration::from_nanos(nanoseconds.map_err(|_| Error::INVAL)?));
    Ok(match (options & ABSOLUTE != 0, options & DATE != 0) {
        (false, _) => When::After(time),
        (true, false) => When::At(Instant(0) + time),
        (true, true) => When::At(host.instant_of(time)),
    })
}

fn timeout(host: &impl Host, submission: &Submission) -> Result<Control> {
    let &Submission { opcode, offset, address, length, options, .. } = submission;
    require(length == 1 && options & !(ABSOLUTE | SINCE_BOOT | DATE | EXPIRY_SUCCEEDS) == 0)?;
    let when = when(host, address, options)?;
    if opcode == op::LINK_TIMEOUT {
        return require(offset == 0).and(Ok(Control::Guard { when, of: None }));
    }
    let expiry_succeeds = options & EXPIRY_SUCCEEDS != 0;
    Ok(Control::Timeout { when, count: offset as u32, expiry_succeeds })
}

fn timeout_change(host: &impl Host, submission: &Submission) -> Result<Control> {
    let &Submission { offset, address: tag, length, options, .. } = submission;
    require(length == 0)?;
    if options == 0 {
        return Ok(removal(tag, op::TIMEOUT));
    }
    require(options & (UPDATE | UPDATE_GUARD) != 0)?;
    require(options & !(UPDATE | UPDATE_GUARD | ABSOLUTE) == 0)?;
    let opcode = if options & UPDATE_GUARD == 0 { op::TIMEOUT } else { op::LINK_TIMEOUT };
    Ok(Control::UpdateTimeout { tag, opcode, when: when(host, offset, options)? })
}

fn cancel(&Submission { offset, address, length, options, .. }: &Submission) -> Result<Control> {
    let has = |flags| options & flags != 0;
    require(!has(!(ALL | BY_FILE | ANY | FILE_IS_REGISTERED | BY_TAG | BY_OPCODE)))?;
    require(offset == 0 && !(has(ANY) && has(BY_FILE | BY_OPCODE)))?;
    Ok(Control::Cancel(Filter {
        tag: (!has(ANY) && (has(BY_TAG) || !has(BY_FILE | BY_OPCODE))).then_some(address),
        opcode: has(BY_OPCODE).then_some(length as u8),
        takes_all: has(ALL | ANY),
    }))
}
