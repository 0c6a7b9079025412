//! Requests about devices.

use super::{Kernel, asker, fetch, notification, store};
use crate::capability::{self, Object};
use crate::device::{self, Pinned, Registers};
use crate::memory::{PAGE, PhysAddr, Uncached, frames};
use crate::sync::Masked;
use crate::{arch, unit};
use mortise_fallible::{Arc, Vec};
use mortise_image::Grants;
use mortise_service::system::{
    Aperture, Capability, Device, Devices, Fifo, Frame, InterruptMessage, Notification, PciHost,
    Register, Serial, UnitId,
};
use mortise_service::{Error, Result, Sink, Source};
use zerocopy::FromBytes;

/// How many bytes of a FIFO are staged on the stack at a time.
const BURST_BYTES: usize = 256;

fn device(Device(capability): Device) -> Result<Arc<device::Device>> {
    let Object::Device(device) = capability::lookup(asker(), capability)? else {
        return Err(Error::INVAL);
    };
    Ok(device)
}

fn grant(device: device::Device) -> Result<Device> {
    capability::grant(asker(), Object::Device(Arc::new(device)?)).map(Device)
}

/// Reads a word of a frame that the asker holds, or writes `value` to it.
fn access_frame(frame: Frame, offset: u16, value: Option<u32>) -> Result<u32> {
    if u64::from(offset) >= PAGE || !offset.is_multiple_of(4) {
        return Err(Error::INVAL);
    }
    let frame = frames::share_held_by(PhysAddr(u64::from(frame.number()) * PAGE), asker().index())?;
    let masked = Masked::new();
    arch::sync_device();
    // SAFETY: the word is aligned, within a frame that is pinned.
    let word =
        unsafe { device::transfer(arch::reach(frame + offset.into(), 0, &masked) as u64, value) };
    arch::sync_device();
    frames::release(frame);
    Ok(word)
}

fn is_ready(device: &device::Device, fifo: Fifo) -> Result<bool> {
    Ok(device.access(fifo.status, None)? & fifo.mask == fifo.ready)
}

/// Where each burst of a transfer starts.
fn bursts_of_words(bytes: usize) -> Result<impl Iterator<Item = usize>> {
    bytes.is_multiple_of(4).then(|| (0..bytes).step_by(BURST_BYTES)).ok_or(Error::INVAL)
}

impl Devices for Kernel {
    fn console(&self) -> Result<Serial> {
        asker().require(Grants::CONSOLE)?;
        let (device, kind) = device::console()?;
        Ok(Serial { device: grant(device)?, kind })
    }

    fn pci_host(&self) -> Result<PciHost> {
        asker().require(Grants::DEVICES)?;
        arch::pci_host().ok_or(Error::NODEV)
    }

    fn device_new(&self, Aperture { address, bytes }: Aperture) -> Result<Device> {
        if let Some(own) = device::assigned(asker().index(), Aperture { address, bytes }) {
            return grant(own);
        }
        asker().require(Grants::DEVICES)?;
        let end = address.checked_add(bytes).filter(|&end| end <= 1 << 48).ok_or(Error::INVAL)?;
        if frames::overlaps_ram(address..end) {
            return Err(Error::PERM);
        }
        grant(device::Device::at(Aperture { address, bytes })?)
    }

    fn interrupt_new(&self) -> Result<InterruptMessage> {
        asker().require(Grants::DEVICES)?;
        let (line, address, data) = arch::Line::for_messages().ok_or(Error::NOSPC)?;
        Ok(InterruptMessage {
            interrupt: grant(device::Device::new(Registers::None, Some(line)))?,
            address,
            data,
        })
    }

    fn interrupt_wired(&self, number: u32, is_edge: bool) -> Result<Device> {
        asker().require(Grants::DEVICES)?;
        let line = arch::Line::wired(number, is_edge).ok_or(Error::INVAL)?;
        grant(device::Device::new(Registers::None, Some(line)))
    }

    fn device_tree(&self, into: Sink<'_>) -> Result<usize> {
        asker().require(Grants::DEVICES)?;
        let (tree, room) = (arch::device_tree(), into.len());
        (store(into, tree) == room.min(tree.len())).then_some(tree.len()).ok_or(Error::FAULT)
    }

    fn words_read(&self, which: Device, offset: u32, mut into: Sink<'_>) -> Result<()> {
        let (device, mut burst) = (device(which)?, [0; BURST_BYTES]);
        for done in bursts_of_words(into.len())? {
            let burst = &mut burst[..BURST_BYTES.min(into.len() - done)];
            for word in burst.as_chunks_mut().0 {
                *word = device.access(Register::word(offset), None)?.to_le_bytes();
            }
            if store(into.reborrow().skip(done), burst) < burst.len() {
                return Err(Error::FAULT);
            }
        }
        Ok(())
    }

    fn words_write(&self, which: Device, offset: u32, from: Source<'_>) -> Result<()> {
        let (device, mut burst) = (device(which)?, [0; BURST_BYTES]);
        for done in bursts_of_words(from.len())? {
            let burst = fetch(from.skip(done), &mut burst);
            if burst.len() < BURST_BYTES.min(from.len() - done) {
                return Err(Error::FAULT);
            }
            for &word in burst.as_chunks().0 {
                device.access(Register::word(offset), Some(u32::from_le_bytes(word)))?;
            }
        }
        Ok(())
    }

    fn frame_load(&self, frame: Frame, offset: u16) -> Result<u32> {
        access_frame(frame, offset, None)
    }

    fn frame_store(&self, frame: Frame, offset: u16, value: u32) -> Result<()> {
        access_frame(frame, offset, Some(value)).map(drop)
    }

    fn register_read(&self, which: Device, register: Register) -> Result<u32> {
        device(which)?.access(register, None)
    }

    fn register_write(&self, which: Device, register: Register, value: u32) -> Result<()> {
        device(which)?.access(register, Some(value)).map(drop)
    }

    fn fifo_read(&self, which: Device, fifo: Fifo, mut into: Sink<'_>) -> Result<usize> {
        let (device, mut burst, mut done) = (device(which)?, [0; BURST_BYTES], 0);
        loop {
            let (room, mut count) = ((into.len() - done).min(BURST_BYTES), 0);
            while count < room && is_ready(&device, fifo)? {
                burst[count] = device.access(fifo.data, None)? as u8;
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
                if !is_ready(&device, fifo)? {
                    return Ok(done);
                }
                device.access(fifo.data, Some(byte.into()))?;
                done += 1;
            }
        }
        Ok(done)
    }

    fn interrupt_arm(&self, which: Device, listener: Notification) -> Result<()> {
        self.interrupt_route(which, listener, 0)
    }

    fn frames_pin(&self, list: Source<'_>, UnitId(holder): UnitId) -> Result<Capability> {
        asker().require(Grants::DEVICES)?;
        let (mut pinned, mut name) = (Pinned(Vec::new()), [0; size_of::<Frame>()]);
        pinned.0.reserve(list.len().div_ceil(name.len()))?;
        for at in (0..list.len()).step_by(name.len()) {
            let frame = Frame::read_from_bytes(fetch(list.skip(at), &mut name));
            let frame = PhysAddr::of_frame(frame.map_err(|_| Error::INVAL)?.number());
            pinned.0.push(frames::share_held_by(frame, holder)?)?;
        }
        capability::grant(asker(), Object::Pinned(Arc::new(pinned)?))
    }

    fn driver_generation(&self, UnitId(driver): UnitId) -> Result<u32> {
        asker().require(Grants::DEVICES)?;
        unit::all().get(usize::from(driver)).map(unit::Unit::generation).ok_or(Error::INVAL)
    }

    fn interrupt_route(&self, which: Device, listener: Notification, cause: u8) -> Result<()> {
        if cause >= 64 {
            return Err(Error::INVAL);
        }
        device(which)?.arm(notification(listener)?, cause)
    }

    fn device_map(&self, which: Device) -> Result<()> {
        asker().map_uncached(device(which)?.mappable()?, Uncached::Registers)
    }

    fn device_lend(&self, which: Device) -> Result<Device> {
        grant(device(which)?.loan()?)
    }

    fn arena_map(&self, bytes: usize) -> Result<(u64, u64)> {
        asker().require(Grants::FRAMES)?;
        asker().map_arena(bytes as u64)
    }

    fn arena_alias(&self) -> Result<()> {
        asker().map_uncached(asker().arena().ok_or(Error::INVAL)?, Uncached::Memory)
    }

    fn driver_arena(&self, UnitId(driver): UnitId) -> Result<Option<Aperture>> {
        asker().require(Grants::DEVICES)?;
        unit::all().get(usize::from(driver)).map(unit::Unit::arena).ok_or(Error::INVAL)
    }
}
