//! What every open file answers, and the events that come of it.

use crate::Server;
use crate::contents::Contents;
use crate::file::{Data, File};
use linux_raw_sys::ioctl;
use mortise_interfaces::files::{Events, OpenFlags};
use mortise_interfaces::stream::{Position, Seek, Stream};
use mortise_interfaces::volumes::InodeFlags;
use mortise_service::{Context, Error, Handle, Result, Sink, Source};

impl File {
    fn report_transfer(&self, cx: &Context, count: usize, what: Events) -> usize {
        if count != 0 {
            self.at.entry.report(cx, what);
        }
        count
    }
}

impl Stream for Server {
    fn read(
        &self,
        cx: &Context,
        file: Handle,
        position: Position,
        into: Sink<'_>,
    ) -> Result<usize> {
        let file = self.files.get(cx, file)?;
        Ok(file.report_transfer(cx, file.read(cx, position, into)?, Events::ACCESS))
    }

    fn write(
        &self,
        cx: &Context,
        file: Handle,
        position: Position,
        from: Source<'_>,
    ) -> Result<usize> {
        let file = self.files.get(cx, file)?;
        Ok(file.report_transfer(cx, file.write(cx, position, from)?, Events::MODIFY))
    }

    fn seek(&self, cx: &Context, file: Handle, to: Seek) -> Result<u64> {
        self.files.get(cx, file)?.seek(cx, to)
    }

    fn control(
        &self,
        cx: &Context,
        file: Handle,
        request: u32,
        _value: u64,
        input: Source<'_>,
        output: Sink<'_>,
    ) -> Result<u64> {
        let file = self.files.get(cx, file)?;
        let node = file.at.node();
        let has_flags =
            matches!(file.data, Data::Regular | Data::Directory) && node.volume.driver.is_none();
        let answer = match (&file.data, request) {
            (Data::Disk(device), _) => return device.control(cx, request, output).map(|()| 0),
            (Data::Events(open), ioctl::FIONREAD) => open.queue.bytes(cx) as u32,
            (Data::Regular, ioctl::FIONREAD) => {
                let offset = *file.offset.lock(cx);
                Contents::lock(cx, node).bytes().wrapping_sub(offset) as u32
            }
            (_, ioctl::FS_IOC_GETFLAGS) if has_flags => node.lock(cx).attributes.flags.bits(),
            (_, ioctl::FS_IOC_SETFLAGS) if has_flags => {
                // The request is numbered as if it took a `long`.
                let mut word = [0; size_of::<u32>()];
                cx.copy_all(&mut word[..], input.take(size_of::<u32>()))?;
                let flags =
                    InodeFlags::from_bits(u32::from_ne_bytes(word)).ok_or(Error::OPNOTSUPP)?;
                return self.client(cx).set_flags(&file.at, flags).map(|()| 0);
            }
            _ => return Err(Error::NOTTY),
        };
        cx.copy_all(output, &answer.to_ne_bytes()[..]).map(|()| 0)
    }

    fn close(&self, cx: &Context, file: Handle) -> Result<()> {
        self.release_locks(cx, file)?;
        let file = self.files.remove(cx, file)?;
        if file.flags.contains(OpenFlags::WRITE) {
            file.at.entry.report(cx, Events::CLOSE_WRITE);
        } else if file.is_readable() {
            file.at.entry.report(cx, Events::CLOSE_READ);
        }
        Ok(())
    }
}
