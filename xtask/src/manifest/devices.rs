//! A service's `devices`: the hardware that it alone may have.

use super::draft::Draft;
use super::origin::At;
use super::value::Value;
use anyhow::Result;
use std::fmt;

const MAX_DEVICES: usize = 16;

/// Some of a machine's devices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Device {
    /// PCI functions of one kind: all, or the one of this rank on the bus.
    Function { vendor: u16, device: u16, rank: Option<u8> },
    /// The nodes of the device tree that are compatible with this.
    Node(String),
}

impl Device {
    fn parse(text: &str) -> Option<Self> {
        let Some((vendor, rest)) = text.split_once(':') else {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || ",._+-".contains(c);
            return (!text.is_empty() && text.chars().all(is_plain))
                .then(|| Self::Node(text.into()));
        };
        let hex = |word: &str| {
            let is_id = word.len() == 4 && word.bytes().all(|c| c.is_ascii_hexdigit());
            u16::from_str_radix(word, 16).ok().filter(|_| is_id)
        };
        let (device, rank) = match rest.split_once('#') {
            Some((device, rank)) => (device, Some(rank.parse().ok()?)),
            None => (rest, None),
        };
        Some(Self::Function { vendor: hex(vendor)?, device: hex(device)?, rank })
    }

    fn overlaps(&self, other: &Self) -> bool {
        let all_of = |device: &Self| match *device {
            Self::Function { vendor, device, .. } => Self::Function { vendor, device, rank: None },
            Self::Node(_) => device.clone(),
        };
        self == other || all_of(self) == *other || *self == all_of(other)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Node(model) => f.write_str(model),
            Self::Function { vendor, device, rank } => {
                write!(f, "{vendor:04x}:{device:04x}")?;
                rank.map_or(Ok(()), |rank| write!(f, "#{rank}"))
            }
        }
    }
}

pub fn read(list: Value) -> Result<Vec<At<Device>>> {
    let items = list.list()?;
    if items.len() > MAX_DEVICES {
        let cause = format!("a service has at most {MAX_DEVICES} `devices`");
        return Err(list.origin().refuse(cause, "share them out among several"));
    }
    let device = |item: Value| {
        let text = item.text()?;
        Device::parse(text).map(|device| item.at(device)).ok_or_else(|| {
            item.origin().refuse(
                format!("`{text}` names no device"),
                "write a PCI id such as \"8086:10d3\" or \"8086:10d3#0\", or a `compatible` string",
            )
        })
    };
    items.into_iter().map(device).collect()
}

/// Refuses a device that is claimed twice.
pub fn check(draft: &Draft) -> Result<()> {
    let claims = draft.services.iter().flat_map(|it| it.devices.iter().map(move |at| (it, at)));
    let claims: Vec<_> = claims.collect();
    for (index, (second, device)) in claims.iter().enumerate() {
        let Some((first, other)) =
            claims[..index].iter().find(|it| it.1.value.overlaps(&device.value))
        else {
            continue;
        };
        let origin = super::origin::latest([&other.origin, &device.origin]);
        return Err(origin.refuse(
            format!(
                "`{}` is claimed twice: by `{}` and by `{}`",
                device.value, first.name, second.name
            ),
            "take it from one of them, tell functions of one kind apart with `#0` and `#1`, or \
             drop a service with `omit = true`",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Device;
    use proptest::{prelude::*, test_runner::RngSeed};

    #[test]
    fn only_whole_ids_are_read() {
        for text in ["", "86:10d3", "8086:", "+086:10d3", "8086:10d3#", "8086:10d3#256", "a\"b"] {
            assert_eq!(Device::parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_function_reads_back_as_it_prints(vendor: u16, device: u16, rank: Option<u8>) {
            let function = Device::Function { vendor, device, rank };
            prop_assert_eq!(Device::parse(&function.to_string()), Some(function));
        }
    }
}
