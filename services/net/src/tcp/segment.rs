//! Segments, without their ports and their data.

use core::cmp::Ordering;
use core::ops::{Add, AddAssign, Sub};
use smoltcp::wire::{TCP_HEADER_LEN, TcpOption, TcpPacket, TcpSeqNumber};

/// Where the flags are in a header.
const FLAGS_OFFSET: usize = 13;

/// A sequence number. smoltcp's panics on a difference that a peer can choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seq(pub u32);

impl Seq {
    pub fn max(self, other: Self) -> Self {
        if self < other { other } else { self }
    }
}

impl PartialOrd for Seq {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.0.wrapping_sub(other.0).cast_signed().cmp(&0))
    }
}

impl Add<usize> for Seq {
    type Output = Self;

    fn add(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count as u32))
    }
}

impl AddAssign<usize> for Seq {
    fn add_assign(&mut self, count: usize) {
        *self = *self + count;
    }
}

impl Sub<usize> for Seq {
    type Output = Self;

    fn sub(self, count: usize) -> Self {
        Self(self.0.wrapping_sub(count as u32))
    }
}

/// How far the first is ahead of the second, or zero.
impl Sub for Seq {
    type Output = usize;

    fn sub(self, other: Self) -> usize {
        self.0.wrapping_sub(other.0).cast_signed().max(0) as usize
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u8 {
        const FIN = 1;
        const SYN = 2;
        const RST = 4;
        const PSH = 8;
        const ACK = 16;
        const URG = 32;
    }
}

/// A segment. One that a machine makes may be many times longer than a packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    pub flags: Flags,
    pub seq: Seq,
    pub ack: Seq,
    /// With `URG`, the byte after the urgent one.
    pub urgent: Seq,
    /// How many bytes of data it has.
    pub length: usize,
    pub window: u16,
    /// With `SYN`, the longest segment that its sender takes, or zero.
    pub max_segment: u16,
    /// With `SYN`, by how many bits its sender's windows are shifted.
    pub scale: Option<u8>,
}

impl Segment {
    /// It fails if the options are malformed.
    pub fn parse(packet: &TcpPacket<&[u8]>) -> Option<Self> {
        let seq = Seq(packet.seq_number().0.cast_unsigned());
        let mut segment = Self {
            flags: Flags::from_bits_truncate(packet.as_ref()[FLAGS_OFFSET]),
            seq,
            ack: Seq(packet.ack_number().0.cast_unsigned()),
            urgent: seq + packet.urgent_at().into(),
            length: packet.payload().len(),
            window: packet.window_len(),
            ..Self::default()
        };
        let mut options = if segment.has(Flags::SYN) { packet.options() } else { &[] };
        while !options.is_empty() {
            let option;
            (options, option) = TcpOption::parse(options).ok()?;
            match option {
                TcpOption::EndOfList => break,
                TcpOption::MaxSegmentSize(bytes) => segment.max_segment = bytes,
                TcpOption::WindowScale(bits) => segment.scale = Some(bits.min(14)),
                _ => {}
            }
        }
        Some(segment)
    }

    /// Whether it has any of `flags`.
    pub fn has(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    /// Whether it asks for a connection.
    pub fn is_request(&self) -> bool {
        self.flags & (Flags::SYN | Flags::ACK | Flags::RST | Flags::FIN) == Flags::SYN
    }

    /// The number that follows it.
    pub fn end(&self) -> Seq {
        self.seq + self.length + self.has(Flags::SYN).into() + self.has(Flags::FIN).into()
    }

    /// The answer of a machine that has no such connection.
    pub fn refusal(&self) -> Option<Self> {
        match self.flags {
            _ if self.has(Flags::RST) => None,
            _ if self.has(Flags::ACK) => {
                Some(Self { flags: Flags::RST, seq: self.ack, ..Self::default() })
            }
            _ => Some(Self { flags: Flags::RST | Flags::ACK, ack: self.end(), ..Self::default() }),
        }
    }

    /// The part of it that has `length` bytes of data from `offset`.
    pub fn part(&self, offset: usize, length: usize) -> Self {
        let mut part = Self { seq: self.seq + offset, length, ..*self };
        if offset + length < self.length {
            part.flags -= Flags::FIN | Flags::PSH;
        }
        part
    }

    pub fn header_len(&self) -> usize {
        let options = usize::from(self.max_segment != 0) + usize::from(self.scale.is_some());
        TCP_HEADER_LEN + 4 * options
    }

    /// Writes its header, with zero for the checksum.
    #[inline]
    pub fn emit(&self, source_port: u16, target_port: u16, into: &mut [u8]) {
        let mut packet = TcpPacket::new_unchecked([0; TCP_HEADER_LEN]);
        packet.set_src_port(source_port);
        packet.set_dst_port(target_port);
        packet.set_seq_number(TcpSeqNumber(self.seq.0.cast_signed()));
        packet.set_ack_number(TcpSeqNumber(self.ack.0.cast_signed()));
        packet.set_header_len(self.header_len() as u8);
        packet.set_window_len(self.window);
        let mut flags = self.flags - Flags::URG;
        if self.has(Flags::URG)
            && let Ok(distance @ 1..) = u16::try_from(self.urgent - self.seq)
        {
            packet.set_urgent_at(distance);
            flags |= Flags::URG;
        }
        let (fixed, mut options) = into.split_at_mut(TCP_HEADER_LEN);
        fixed.copy_from_slice(&packet.into_inner());
        fixed[FLAGS_OFFSET] = flags.bits();
        if self.max_segment != 0 {
            options = TcpOption::MaxSegmentSize(self.max_segment).emit(options);
        }
        if let Some(bits) = self.scale {
            TcpOption::WindowScale(bits).emit(TcpOption::NoOperation.emit(options));
        }
    }
}
