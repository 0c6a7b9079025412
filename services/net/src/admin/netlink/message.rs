//! Netlink's layout: a header, a fixed part, and attributes, each padded to four bytes.

use core::net::IpAddr;
use linux_raw_sys::net::{AF_INET, AF_INET6};
use mortise_fallible::Vec;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const ALIGNMENT: usize = 4;
const ATTRIBUTE_HEADER_BYTES: usize = 4;
/// The bits of an attribute's type that are not flags.
const ATTRIBUTE_KIND: u16 = 0x3fff;

/// `struct nlmsghdr`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub length: u32,
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub port: u32,
}

/// A message from a program.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub header: Header,
    pub payload: &'a [u8],
}

/// The messages of a datagram, up to the first whose length is wrong.
pub fn requests(mut bytes: &[u8]) -> impl Iterator<Item = Request<'_>> {
    core::iter::from_fn(move || {
        let (header, _) = Header::read_from_prefix(bytes).ok()?;
        let payload = bytes.get(size_of::<Header>()..header.length as usize)?;
        bytes = skip_padded(bytes, header.length as usize);
        Some(Request { header, payload })
    })
}

fn skip_padded(bytes: &[u8], length: usize) -> &[u8] {
    bytes.get(length.next_multiple_of(ALIGNMENT)..).unwrap_or_default()
}

impl<'a> Request<'a> {
    /// Whether it has any of these `NLM_F_*` flags.
    pub fn has(&self, flags: u32) -> bool {
        u32::from(self.header.flags) & flags != 0
    }

    /// Its fixed part, and its attributes.
    pub fn parse<T: FromBytes>(&self) -> Result<(T, Attributes<'a>)> {
        let (fixed, rest) = T::read_from_prefix(self.payload).map_err(|_| Error::INVAL)?;
        Ok((fixed, Attributes(rest)))
    }
}

/// Yields each attribute's type and value, up to the first whose length is wrong.
#[derive(Clone, Copy)]
pub struct Attributes<'a>(&'a [u8]);

impl<'a> Iterator for Attributes<'a> {
    type Item = (u16, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let ([length, kind], _) = <[u16; 2]>::read_from_prefix(self.0).ok()?;
        let value = self.0.get(ATTRIBUTE_HEADER_BYTES..length.into())?;
        self.0 = skip_padded(self.0, length.into());
        Some((kind & ATTRIBUTE_KIND, value))
    }
}

impl<'a> Attributes<'a> {
    pub fn bytes(self, kind: u16) -> Option<&'a [u8]> {
        self.filter(|&(found, _)| found == kind).last().map(|(_, value)| value)
    }

    /// A value of a fixed size. One that is too short gives `RANGE`.
    pub fn get<T: FromBytes>(self, kind: u16) -> Result<Option<T>> {
        let read =
            |bytes| T::read_from_prefix(bytes).map(|(value, _)| value).map_err(|_| Error::RANGE);
        self.bytes(kind).map(read).transpose()
    }

    pub fn address(self, kind: u16, family: u8) -> Result<Option<IpAddr>> {
        match family.into() {
            AF_INET => Ok(self.get::<[u8; 4]>(kind)?.map(IpAddr::from)),
            AF_INET6 => Ok(self.get::<[u8; 16]>(kind)?.map(IpAddr::from)),
            _ => Err(Error::OPNOTSUPP),
        }
    }

    /// Fails with `OPNOTSUPP` if there is any but these, so that none is silently ignored.
    pub fn allow_only(mut self, known: &[u16]) -> Result<()> {
        self.all(|(kind, _)| known.contains(&kind)).then_some(()).ok_or(Error::OPNOTSUPP)
    }
}

/// The number of the family that `address` is of.
pub fn family(address: IpAddr) -> u8 {
    (if address.is_ipv4() { AF_INET } else { AF_INET6 }) as u8
}

/// The fixed part and the attributes of a message for a program.
pub struct Body(pub Vec<u8>);

impl Body {
    pub fn new(fixed: &(impl IntoBytes + Immutable + ?Sized)) -> Result<Self> {
        let mut body = Self(Vec::new());
        body.append(fixed.as_bytes()).map(|()| body)
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.extend_from_slice(bytes)?;
        Ok(self.0.resize_with(self.0.len().next_multiple_of(ALIGNMENT), || 0)?)
    }

    pub fn put(&mut self, kind: u16, value: &(impl IntoBytes + Immutable + ?Sized)) -> Result<()> {
        let length = ATTRIBUTE_HEADER_BYTES + size_of_val(value);
        self.append([length as u16, kind].as_bytes())?;
        self.append(value.as_bytes())
    }

    /// Adds a string, with its final zero.
    pub fn put_text(&mut self, kind: u16, text: &[u8]) -> Result<()> {
        let mut value = Vec::from_slice(text)?;
        value.push(0)?;
        self.put(kind, &value[..])
    }

    pub fn put_address(&mut self, kind: u16, address: impl Into<Option<IpAddr>>) -> Result<()> {
        match address.into() {
            Some(IpAddr::V4(address)) => self.put(kind, &address.octets()),
            Some(IpAddr::V6(address)) => self.put(kind, &address.octets()),
            None => Ok(()),
        }
    }

    /// Appends the whole message to `datagram`.
    pub fn write(&self, header: Header, datagram: &mut Vec<u8>) -> Result<()> {
        let length = size_of::<Header>() + self.0.len();
        datagram.reserve(length)?;
        datagram.extend_from_slice(Header { length: length as u32, ..header }.as_bytes())?;
        Ok(datagram.extend_from_slice(&self.0)?)
    }
}
