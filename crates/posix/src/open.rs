//! `open`. `fs` finds the file, and says who reads and writes it.

use crate::file::{File, Object, Served, Shared, Void};
use crate::link::{CX, FS};
use crate::lock::Lock;
use crate::paths::{self, Path};
use crate::{descriptors, process, terminal};
use alloc::vec::Vec;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{
    Answer, DeviceNumber, Link, LinkKind, Lookup, OpenFlags, Report, Target,
};
use mortise_interfaces::network::{self, Network};
use mortise_interfaces::supervisor::Supervisor;
use mortise_native::Endpoint;
use mortise_service::{Error, Result};

const MEANINGS: [(u32, OpenFlags); 7] = [
    (linux::O_CREAT, OpenFlags::CREATE),
    (linux::O_EXCL, OpenFlags::EXCLUSIVE),
    (linux::O_TRUNC, OpenFlags::TRUNCATE),
    (linux::O_DIRECTORY, OpenFlags::DIRECTORY),
    (linux::O_DSYNC, OpenFlags::SYNC),
    (linux::O_APPEND, OpenFlags::APPEND),
    (linux::O_NOATIME, OpenFlags::NO_ACCESS_TIME),
];

/// The flags that `F_GETFL` does not show.
const PASSING: u32 =
    linux::O_CREAT | linux::O_EXCL | linux::O_TRUNC | linux::O_NOCTTY | linux::O_CLOEXEC;

pub fn open(path: Path, flags: u32, mode: u32) -> Result<i32> {
    if flags & linux::__O_TMPFILE != 0 {
        return Err(Error::OPNOTSUPP);
    }
    let meant = MEANINGS.into_iter().filter(|(flag, _)| flags & flag != 0);
    let meant: OpenFlags = meant.map(|(_, meaning)| meaning).collect();
    let request = match flags & linux::O_ACCMODE {
        _ if flags & linux::O_PATH != 0 => meant & OpenFlags::DIRECTORY,
        linux::O_RDONLY => meant | OpenFlags::READ,
        linux::O_WRONLY => meant | OpenFlags::WRITE,
        _ => meant | OpenFlags::READ | OpenFlags::WRITE,
    };
    let lookup = if flags & linux::O_NOFOLLOW == 0 { Lookup::FOLLOW } else { Lookup::empty() };
    let mode = paths::masked(mode)?;
    let file = match path.with_view(|view| FS.open(CX, view, path.text, lookup, request, mode))? {
        Answer::Done(opened) => {
            let node = Served::in_fs(opened.handle, opened.kind);
            let file = File::new(Object::Served(node), flags & !PASSING);
            redirect(node, opened.target)?.map_or(file, |other| File::new(other, flags & !PASSING))
        }
        Answer::Unknown(link) | Answer::Foreign(link) => own_descriptor(link)?,
    };
    descriptors::install(file, flags)
}

/// `/dev/stdin` and its like.
fn own_descriptor(Link { pid, kind }: Link) -> Result<Shared> {
    match kind {
        LinkKind::Descriptor(fd) if pid == process::id()? => descriptors::get(fd as i32).ok(),
        _ => None,
    }
    .ok_or(Error::NOENT)
}

fn redirect(node: Served, target: Target) -> Result<Option<Object>> {
    Ok(Some(match target {
        Target::Files => return Ok(None),
        Target::Device(DeviceNumber { major, minor }) => match (major, minor) {
            (1, 3) => Object::Void(Void::Null),
            (1, 5) => Object::Void(Void::Zero),
            (1, 8 | 9) => Object::Void(Void::Random),
            // The first serial port, on either architecture, and `/dev/console`.
            (4 | 204, 64) | (5, 1) => Object::Served(terminal::open()?),
            _ => return Err(Error::NXIO),
        },
        Target::Supervisor(report) => {
            let endpoint = Endpoint::Supervisor;
            let opened = endpoint.remote().open(CX, report)?;
            Object::Served(Served { endpoint, handle: opened.handle, token: opened.token, ..node })
        }
        Target::Report(Report::Network(report)) => Object::Text(Lock::new(fetch(report)?.into())),
        Target::Report(_) | Target::Fifo(_) => return Err(Error::NXIO),
    }))
}

fn fetch(report: network::Report) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    loop {
        let (room, net) = (text.len(), Endpoint::Net.remote());
        let whole = net.report(CX, report, (&mut text[..]).into())?;
        text.resize(whole, 0);
        if whole <= room {
            return Ok(text);
        }
    }
}
