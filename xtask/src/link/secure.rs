//! What a TEE's manifest adds to the units' source: its addresses, its key and its applications.

use crate::manifest::{Board, MONITOR, Service, VAULT};
use std::ops::Range;

/// The argument of the kernel's `entry!`.
pub fn layout(board: &Board) -> String {
    let Some(secure) = &board.secure else { return String::new() };
    let monitor = board.services.iter().position(|service| service.name == MONITOR);
    let devices = board.services.iter().filter_map(|service| {
        Some(format!("({}, {}), ", service.unit, aperture(service.registers.as_ref()?)))
    });
    format!(
        "memory: {}, shared: {}, device_tree: {:#x}, log: {:#x}, monitor: {}, devices: &[{}]",
        aperture(&secure.memory),
        aperture(&secure.shared),
        secure.device_tree,
        secure.log,
        monitor.expect("the manifest was checked"),
        devices.collect::<String>()
    )
}

/// How many of a service's last peers have no field: the monitor is given a list of them.
pub fn unnamed_peers(board: &Board, service: &Service) -> usize {
    let applications = board.services.iter().filter(|service| service.uuid.is_some());
    if service.name == MONITOR { applications.count() } else { 0 }
}

/// The fields of a service's `Peers` that are not services.
pub fn given(board: &Board, service: &Service) -> Vec<String> {
    let Some(secure) = &board.secure else { return Vec::new() };
    let mut fields = Vec::from_iter(service.registers.iter().map(|it| ("registers", aperture(it))));
    let applications = || ("applications", applications(board, service));
    match service.name.as_str() {
        MONITOR => fields.extend([applications(), ("shared", aperture(&secure.shared))]),
        VAULT => {
            fields.extend([applications(), ("device_key", format!("{:?}", secure.device_key))])
        }
        _ => {}
    }
    fields.into_iter().map(|(name, value)| format!("{name}: given({value})")).collect()
}

/// The unit's crate does not depend on the entries' type, so `user`'s exports it.
fn applications(board: &Board, user: &Service) -> String {
    let library = &user.package.library;
    let entries = board.services.iter().enumerate().filter_map(|(index, service)| {
        Some(format!("{library}::Application::new({:?}, {}, const {{ &mortise_service::Remote::new({index}) }}), ", service.uuid?, service.unit))
    });
    format!("const {{ &[{}] }}", entries.collect::<String>())
}

fn aperture(range: &Range<u64>) -> String {
    let (address, bytes) = (range.start, range.end - range.start);
    format!("mortise_service::system::Aperture {{ address: {address:#x}, bytes: {bytes:#x} }}")
}
