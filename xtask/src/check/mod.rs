//! `cargo xtask check`: a picture of a board that has passed its checks.

mod trusted;

use crate::manifest::{Board, GRANTS, Placement, Service, max_domains};

/// Placement, free domains, authority and trusted code, as text for a terminal.
pub fn report(board: &Board) -> String {
    let machine = &board.machine;
    let title = format!(
        "{}: {} ({}), {} cores, {} MiB\n",
        board.name, machine.arch, machine.cpu, machine.cores, machine.memory_mib
    );
    let trusted = trusted::report(board)
        .unwrap_or_else(|error| format!("Trusted code cannot be counted: {error:#}\n"));
    [title, placement(board), domains(board), authority(board), trusted].join("\n")
}

fn placement(board: &Board) -> String {
    let row = |service: &Service| {
        let unit = &board.units[service.unit];
        let placement = Placement::from(unit.placement);
        let coalesced = placement != Placement::Kernel && unit.name != service.name;
        [
            service.name.clone(),
            placement.to_string(),
            list(coalesced.then_some(unit.name.as_str())),
            if service.restartable { "restarts" } else { "stops the system" }.to_owned(),
        ]
    };
    let heading = ["SERVICE", "PLACEMENT", "WITH", "ON DEATH"];
    table("Placement, in starting order", heading, board.services.iter().map(row))
}

fn domains(board: &Board) -> String {
    let placements = board.units.iter().map(|unit| Placement::from(unit.placement));
    let used = placements.filter(|&placement| placement == Placement::Domain).count();
    let limit = max_domains(board.machine.arch);
    format!("Domains: {used} used, {} free\n", limit - used)
}

fn authority(board: &Board) -> String {
    let row = |service: &Service| {
        let callees = service.calls.iter().map(|&callee| board.services[callee].name.as_str());
        let grants = GRANTS.iter().filter(|(_, grant)| service.grants.contains(*grant));
        let devices: Vec<_> = service.devices.iter().map(ToString::to_string).collect();
        let devices = list(devices.iter().map(String::as_str));
        [service.name.clone(), list(grants.map(|(word, _)| *word)), devices, list(callees)]
    };
    table("Authority", ["SERVICE", "GRANTS", "DEVICES", "CALLS"], board.services.iter().map(row))
}

fn list<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let words: Vec<_> = words.into_iter().collect();
    if words.is_empty() { "-".to_owned() } else { words.join(", ") }
}

fn table<const N: usize>(
    title: &str,
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}"));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    });
    format!("{title}\n{}", lines.collect::<String>())
}
