//! What the manifest tells some services, besides whom they call: fields of their `Peers`.

use crate::manifest::{Board, Container, Device, Service};

/// Linux leaves out what only makes sense on a whole machine, and starts each line with its level.
const LINUX_PARAMETERS: &str = "fw_devlink=off noirqdebug console_msg_format=syslog";

pub fn given(board: &Board, service: &Service) -> Option<String> {
    match service.package.library.as_str() {
        "mortise_devices" => Some(assignments(board, service)),
        "mortise_fs" => Some(drivers_of_volumes(board, service)),
        _ => None,
    }
}

/// The services in the field called `name`.
fn peers<'a>(service: &'a Service, name: &str) -> &'a [usize] {
    let mut rest = &service.calls[..];
    let mut fields =
        service.peers.iter().map(|peer| (peer, rest.split_off(..peer.many.unwrap_or(1))));
    fields.find(|(peer, _)| peer.name == name).and_then(|(_, callees)| callees).unwrap_or_default()
}

/// All the fields of a container. It need not have either of its peers.
pub fn container(service: &Service, linux: &Container) -> String {
    let peer = |name| match peers(service, name) {
        [callee] => {
            format!("{name}: given(Some(const {{ &mortise_service::Remote::new({callee}) }})), ")
        }
        _ => format!("{name}: given(None), "),
    };
    let kinds: String = linux.filesystems.iter().map(|kind| format!("c{kind:?}, ")).collect();
    let command_line = format!("{LINUX_PARAMETERS} {}", linux.parameters.join(" "));
    format!(
        "{}{}memory_bytes: given({} << 20), filesystems: given(&[{kinds}]), command_line: given(c{command_line:?})",
        peer("devices"),
        peer("disks"),
        linux.memory_mib
    )
}

fn drivers_of_volumes(board: &Board, fs: &Service) -> String {
    let driver = |&volumes: &usize| {
        peers(fs, "disks").iter().position(|driver| board.services[volumes].calls.contains(driver))
    };
    format!(
        "drivers_of_volumes: given(&{:?})",
        Vec::from_iter(peers(fs, "volumes").iter().map(driver))
    )
}

/// Which driver gets each device.
fn assignments(board: &Board, service: &Service) -> String {
    let library = &service.package.library;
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
    format!("assignments: given(const {{ &[{}] }})", entries.collect::<String>())
}
