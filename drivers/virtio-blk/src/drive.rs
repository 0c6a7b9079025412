//! Block requests: a header, the data a frame at a time, and a byte of status.

use mortise_fallible::Vec;
use mortise_interfaces::bus::{Bus, Function};
use mortise_interfaces::disks::{Medium, SECTOR_BYTES};
use mortise_service::system::{Frame, Notification, Register};
use mortise_service::{Context, Error, Instant, PAGE_BYTES, Result, Sink, Source};
use mortise_virtio::{Descriptor, Queue, Transport, Writer};
use zerocopy::{Immutable, IntoBytes};

/// Drives are numbered in this order: modern devices, then those that speak the old protocol too.
const DEVICE_NUMBERS: [u16; 2] = [0x1042, 0x1001];

const QUEUE_ENTRIES: u16 = 128;
const DATA_FRAMES: usize = 64;
const _: () = assert!(DATA_FRAMES + 2 <= QUEUE_ENTRIES as usize);

const READ_ONLY: u32 = 1 << 5;
/// Without it, the device makes every write durable before it answers.
const HAS_CACHE: u32 = 1 << 9;

#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
#[repr(u64)]
enum Operation {
    Read = 0,
    Write = 1,
    Flush = 4,
}

/// What precedes the data, and the status that follows it.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Envelope {
    operation: Operation,
    sector: u64,
    status: u64,
}

const STATUS_OFFSET: usize = core::mem::offset_of!(Envelope, status);

pub struct Drive {
    transport: Transport,
    queue: Queue,
    answered: Notification,
    sectors: u64,
    envelope: Frame,
    data: Vec<Frame>,
}

impl Drive {
    fn start(cx: &Context, bus: &'static dyn Bus, function: Function) -> Result<Self> {
        let transport = Transport::new(cx, bus, function, READ_ONLY | HAS_CACHE)?;
        let (queue, answered) = (transport.queue(cx, 0, QUEUE_ENTRIES)?, cx.notification_new()?);
        transport.start(cx)?;
        let word = |offset| {
            cx.register_read(transport.configuration, Register::word(offset)).map(u64::from)
        };
        let sectors = word(4)? << 32 | word(0)?;
        sectors.checked_mul(SECTOR_BYTES as u64).ok_or(Error::OVERFLOW)?;
        let (envelope, data) = (transport.buffers(cx, 1)?[0], transport.buffers(cx, DATA_FRAMES)?);
        Ok(Self { transport, queue, answered, sectors, envelope, data })
    }

    /// The frames that hold `bytes` of data, each with its offset in the data and its share of it.
    fn pieces(&self, bytes: usize) -> impl Iterator<Item = (Frame, usize, usize)> {
        self.data
            .iter()
            .zip((0..bytes).step_by(PAGE_BYTES))
            .map(move |(&frame, at)| (frame, at, PAGE_BYTES.min(bytes - at)))
    }

    /// Has the device serve a chain of buffers, and waits until it has.
    fn exchange(&mut self, cx: &Context, buffers: &mut [Descriptor]) -> Result<()> {
        let (_, linked) = buffers.split_last_mut().ok_or(Error::INVAL)?;
        (1..).zip(linked).for_each(|(next, buffer)| buffer.link(next));
        self.queue.describe(cx, 0, buffers)?;
        self.queue.offer(cx, 1)?;
        loop {
            cx.interrupt_arm(self.transport.interrupt, self.answered)?;
            if self.queue.completed(cx)? == self.queue.offered() {
                return Ok(());
            }
            cx.notification_wait(self.answered, Instant::NEVER)?;
        }
    }

    fn request(
        &mut self,
        cx: &Context,
        operation: Operation,
        sector: u64,
        bytes: usize,
    ) -> Result<()> {
        cx.copy_all(
            Sink::frame(self.envelope),
            Envelope { operation, sector, status: u64::MAX }.as_bytes(),
        )?;
        let writer =
            if matches!(operation, Operation::Read) { Writer::Device } else { Writer::Driver };
        let header = Descriptor::new(self.envelope, 0, STATUS_OFFSET, Writer::Driver);
        let data =
            self.pieces(bytes).map(|(frame, _, share)| Descriptor::new(frame, 0, share, writer));
        let status = Descriptor::new(self.envelope, STATUS_OFFSET, 1, Writer::Device);
        let mut buffers = [Descriptor::default(); DATA_FRAMES + 2];
        let chain = [header].into_iter().chain(data).chain([status]);
        let count = chain.zip(&mut buffers).map(|(buffer, slot)| *slot = buffer).count();
        self.exchange(cx, &mut buffers[..count])?;
        match cx.frame_load(self.envelope, STATUS_OFFSET as u16)? as u8 {
            0 => Ok(()),
            status => {
                cx.log(
                    crate::NAME,
                    format_args!("{operation:?} at sector {sector} failed with status {status}"),
                );
                Err(Error::IO)
            }
        }
    }
}

impl mortise_partitions::OnBus for Drive {
    fn start_each(
        cx: &Context,
        bus: &'static dyn Bus,
        mut found: impl FnMut(Option<Self>) -> Result<()>,
    ) -> Result<()> {
        mortise_virtio::claim_each(cx, bus, crate::NAME, DEVICE_NUMBERS, |function| {
            match Self::start(cx, bus, function) {
                Ok(drive) => found(Some(drive)),
                Err(error) => found(None).and(Err(error)),
            }
        })
    }
}

impl mortise_partitions::Drive for Drive {
    const MAX_REQUEST_BYTES: usize = DATA_FRAMES * PAGE_BYTES;

    fn medium(&self) -> Medium {
        Medium::Virtual
    }

    fn sectors(&self) -> u64 {
        self.sectors
    }

    fn is_read_only(&self) -> bool {
        self.transport.features & READ_ONLY != 0
    }

    fn read(&mut self, cx: &Context, sector: u64, mut into: Sink<'_>) -> Result<()> {
        self.request(cx, Operation::Read, sector, into.len())?;
        self.pieces(into.len()).try_for_each(|(frame, at, share)| {
            cx.copy_all(into.reborrow().skip(at), Source::frame(frame).take(share))
        })
    }

    fn write(&mut self, cx: &Context, sector: u64, from: Source<'_>) -> Result<()> {
        self.pieces(from.len()).try_for_each(|(frame, at, share)| {
            cx.copy_all(Sink::frame(frame), from.skip(at).take(share))
        })?;
        self.request(cx, Operation::Write, sector, from.len())
    }

    fn flush(&mut self, cx: &Context) -> Result<()> {
        if self.transport.features & HAS_CACHE == 0 {
            Ok(())
        } else {
            self.request(cx, Operation::Flush, 0, 0)
        }
    }
}
