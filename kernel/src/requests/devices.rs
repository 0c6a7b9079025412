//! Requests about devices.

use super::{Kernel, asker, fetch, notification, store};
use crate::capability::{self, Object};
use crate::device;
use mortise_image::Grants;
use mortise_service::system::{Device, Devices, Fifo, Notification, Serial};
use mortise_service::{Error, Result, Sink, Source};

/// How many bytes of a FIFO are staged on the stack at a time.
const BURST_BYTES: usize = 256;

fn device(Device(capability): Device) -> Result<&'static device::Device> {
    let Object::Device(device) = capability::lookup(asker(), capability)? else {
        return Err(Error::INVAL);
    };
    Ok(device)
}

fn is_ready(device: &device::Device, fifo: Fifo) -> Result<bool> {
    Ok(device.read(fifo.status)? & fifo.mask == fifo.ready)
}

impl Devices for Kernel {
    fn console(&self) -> Result<Serial> {
        asker().require(Grants::CONSOLE)?;
        let (device, kind) = device::console()?;
        Ok(Serial { device: Device(capability::grant(asker(), Object::Device(device))?), kind })
    }

    fn register_read(&self, which: Device, offset: u16) -> Result<u32> {
        device(which)?.read(offset)
    }

    fn register_write(&self, which: Device, offset: u16, value: u32) -> Result<()> {
        device(which)?.write(offset, value)
    }

    fn fifo_read(&self, which: Device, fifo: Fifo, mut into: Sink<'_>) -> Result<usize> {
        let (device, mut burst, mut done) = (device(which)?, [0; BURST_BYTES], 0);
        loop {
            let (room, mut count) = ((into.len() - done).min(BURST_BYTES), 0);
            while count < room && is_ready(device, fifo)? {
                burst[count] = device.read(fifo.data)? as u8;
                count += 1;
            }
            let stored = store(into.reborrow().skip(done), &burst[..count]);
            done += stored;
            if stored < BURST_BYTES {
                return Ok(done);
            }
        }
    }

    fn fifo_write(&self, which: Device, fifo: Fifo, from: Source<'_>) -> Result<usize> {
        let (device, mut burst, mut done) = (device(which)?, [0; BURST_BYTES], 0);
        while let bytes @ [_, ..] = fetch(from.skip(done), &mut burst) {
            for &byte in bytes {
                if !is_ready(device, fifo)? {
                    return Ok(done);
                }
                device.write(fifo.data, byte.into())?;
                done += 1;
            }
        }
        Ok(done)
    }

    fn interrupt_arm(&self, which: Device, listener: Notification) -> Result<()> {
        device(which)?.arm(notification(listener)?);
        Ok(())
    }
}
