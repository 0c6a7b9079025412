//! Which driver the manifest gives each device to.

use mortise_interfaces::bus::PciId;
use mortise_service::system::UnitId;

/// One item of a service's `devices`.
#[derive(Clone, Copy)]
pub struct Assignment {
    /// The service's unit.
    pub unit: u8,
    /// Whether that may have only what is assigned to it.
    pub is_confined: bool,
    /// What it gets.
    pub device: Pattern,
}

/// Some devices.
#[derive(Clone, Copy)]
pub enum Pattern {
    /// PCI functions: the vendor, the device, and which one of those on the bus if not all.
    Function(u16, u16, Option<u8>),
    /// The nodes that are compatible with this.
    Node(&'static str),
}

impl Pattern {
    pub(crate) fn is_function(self, id: PciId, rank: u8) -> bool {
        matches!(self, Self::Function(vendor, device, wanted)
            if id == PciId { vendor, device } && wanted.is_none_or(|wanted| wanted == rank))
    }
}

/// How a unit stands to a device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Title {
    Assigned,
    /// It is nobody's, and the unit may ask for it.
    Open,
    Denied,
}

/// The title of `unit` to the device that `is_meant` recognises.
pub fn title(
    all: &[Assignment],
    UnitId(unit): UnitId,
    is_meant: impl Fn(Pattern) -> bool,
) -> Title {
    match all.iter().find(|it| is_meant(it.device)) {
        Some(owner) if owner.unit == unit => Title::Assigned,
        None if !all.iter().any(|it| it.unit == unit && it.is_confined) => Title::Open,
        _ => Title::Denied,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assigned_device_is_hidden_from_others_and_its_driver_sees_no_other() {
        let all =
            [Assignment { unit: 3, is_confined: true, device: Pattern::Function(1, 2, Some(1)) }];
        let id = PciId { vendor: 1, device: 2 };
        let of = |unit, rank| title(&all, UnitId(unit), |it| it.is_function(id, rank));
        assert_eq!([of(3, 1), of(3, 0)], [Title::Assigned, Title::Denied]);
        assert_eq!([of(4, 1), of(4, 0)], [Title::Denied, Title::Open]);
    }
}
