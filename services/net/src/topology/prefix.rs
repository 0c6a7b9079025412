//! Addresses with the length of their network's prefix.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use mortise_service::{Error, Result, Wire};

/// An address, and how many of its bits name its network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prefix {
    /// The address.
    pub address: IpAddr,
    /// The number of bits.
    pub length: u8,
}

impl Wire for Prefix {
    const WORDS: usize = <(IpAddr, u8)>::WORDS;

    fn put(&self, words: &mut [u64]) {
        (self.address, self.length).put(words);
    }

    fn take(words: &[u64]) -> Option<Self> {
        let (address, length) = Wire::take(words)?;
        Self::new(address, length).ok()
    }
}

/// Whether `address` is one of IPv6 that means nothing without an interface.
pub fn is_link_local(address: IpAddr) -> bool {
    let IpAddr::V6(address) = address else { return false };
    address.is_unicast_link_local() || address.is_multicast() && address.octets()[1] & 0xf <= 2
}

impl Prefix {
    /// It fails with `INVAL` if `address` has fewer bits than `length`.
    pub fn new(address: IpAddr, length: u8) -> Result<Self> {
        let prefix = Self { address, length };
        (length <= prefix.bits()).then_some(prefix).ok_or(Error::INVAL)
    }

    fn bits(self) -> u8 {
        if self.address.is_ipv4() { 32 } else { 128 }
    }

    /// Whether it covers one address only.
    pub fn is_host(self) -> bool {
        self.length == self.bits()
    }

    /// The netmask.
    pub fn mask(self) -> IpAddr {
        let mask = !u128::MAX.unbounded_shr(self.length.into());
        match self.address {
            IpAddr::V4(_) => Ipv4Addr::from_bits((mask >> 96) as u32).into(),
            IpAddr::V6(_) => Ipv6Addr::from_bits(mask).into(),
        }
    }

    /// The same, with the host's bits zero.
    pub fn network(self) -> Self {
        let address = match (self.address, self.mask()) {
            (IpAddr::V4(address), IpAddr::V4(mask)) => (address & mask).into(),
            (IpAddr::V6(address), IpAddr::V6(mask)) => (address & mask).into(),
            _ => self.address,
        };
        Self { address, ..self }
    }

    /// Whether `other` is in its network.
    pub fn contains(self, other: IpAddr) -> bool {
        let common = match (self.address, other) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        common >= self.length.into()
    }

    /// The last address of an IPv4 network that has more than two.
    pub fn broadcast(self) -> Option<Ipv4Addr> {
        let IpAddr::V4(address) = self.address else { return None };
        (self.length < 31).then(|| Ipv4Addr::from_bits(address.to_bits() | u32::MAX >> self.length))
    }
}
