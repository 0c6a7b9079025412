//! Character devices that a driver serves.

use super::{FileRef, Kind, Object, OnExec, OpenFlags, Served};
use crate::task::Task;
use crate::user::UserAddr;
use crate::{Server, io};
use linux_raw_sys::general::{_IOC_SIZEMASK, _IOC_SIZESHIFT};
use mortise_interfaces::characters::Characters;
use mortise_interfaces::files::DeviceNumber;
use mortise_interfaces::stream::Opened;
use mortise_service::{Context, Error, Result};

/// `WDIOC_SETOPTIONS`, which reads the argument that its number says it writes.
const MISNUMBERED: u32 = 0x8004_5704;

/// The most nodes of one driver.
const MAX_NODES: usize = 256;

struct Character {
    driver: &'static dyn Characters,
    opened: Opened,
}

impl Server {
    /// Gives every driver's devices their names in `/dev`. A driver that has been given up has none.
    pub(crate) fn add_characters(&self, cx: &Context) {
        for driver in self.peers.characters {
            for node in (0..MAX_NODES).map_while(|index| driver.node(cx, index).ok()?) {
                if let Err(error) = self.peers.fs.add_character(cx, node) {
                    cx.log(crate::NAME, format_args!("cannot add /dev/{}: {error}", node.name));
                }
            }
        }
    }
}

/// Fails with `NXIO` if no driver has the device.
pub(super) fn open(task: &Task, number: DeviceNumber) -> Result<Object> {
    for &driver in task.shim.peers.characters {
        match driver.open(&task.cx, number) {
            Err(Error::NXIO) => {}
            // One that is down must not hide the devices of those after it.
            Err(_) if task.cx.peer_generation(driver).is_err() => {}
            opened => return Object::other(task, Character { driver, opened: opened? }),
        }
    }
    Err(Error::NXIO)
}

impl Character {
    fn open_by_request(&self, task: &Task, request: u32, argument: UserAddr) -> Result<u64> {
        let (cx, driver) = (&task.cx, self.driver);
        let bytes = (request >> _IOC_SIZESHIFT & _IOC_SIZEMASK) as usize;
        let place = argument.offset(bytes.checked_sub(size_of::<i32>()).ok_or(Error::NOTTY)?);
        let opened = task.with_paging(|| {
            driver.open_by_request(cx, self.opened.handle, request, argument.source(bytes))
        })?;
        let object = Object::other(task, Self { driver, opened })?;
        let file = FileRef::new(task.shim, cx, object, None, OpenFlags::empty())?;
        let fd = task.install(&file, OnExec::Close)?;
        task.write(place, &fd.0).inspect_err(|_| _ = task.files.close(cx, fd)).map(|()| 0)
    }
}

impl Kind for Character {
    fn served(&self, _: &Server) -> Option<Served> {
        Some(Served { service: self.driver, opened: self.opened })
    }

    fn ioctl(&self, task: &Task, request: u32, argument: UserAddr) -> Result<u64> {
        let Self { driver, opened } = *self;
        if request == MISNUMBERED {
            let (input, output) = (argument.source(size_of::<i32>()), || argument.sink(0));
            return task.with_paging(|| {
                driver.control(&task.cx, opened.handle, request, 0, input, output())
            });
        }
        match io::control(task, Served { service: driver, opened }, request, argument) {
            Err(Error::NOTTY) => self.open_by_request(task, request, argument),
            answer => answer,
        }
    }
}
