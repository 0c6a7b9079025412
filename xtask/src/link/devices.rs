//! The table that tells `devices` which driver the manifest gives each device to.

use crate::manifest::{Board, Device, Service};

/// The field of its `Peers`, if `service` is `devices`.
pub fn given(board: &Board, service: &Service) -> Option<String> {
    let library = Some(&service.package.library).filter(|&it| it == "mortise_devices")?;
    let is_driver =
        |it: &Service| it.calls.iter().any(|&callee| board.services[callee] == *service);
    let entries = board.services.iter().flat_map(|driver| {
        let unit = driver.unit;
        // A driver that lists nothing takes what it finds, and so may all that share its unit.
        let mut neighbours = board.units[unit].services.iter().map(|&it| &board.services[it]);
        let is_confined = !neighbours.any(|it| it.devices.is_empty() && is_driver(it));
        driver.devices.iter().map(move |device| {
            let pattern = match device {
                Device::Function { vendor, device, rank } => {
                    format!("Function({vendor:#x}, {device:#x}, {rank:?})")
                }
                Device::Node(model) => format!("Node({model:?})"),
            };
            format!(
                "{library}::Assignment {{ unit: {unit}, is_confined: {is_confined}, \
                 device: {library}::Pattern::{pattern} }}, "
            )
        })
    });
    Some(format!("assignments: given(const {{ &[{}] }})", entries.collect::<String>()))
}
