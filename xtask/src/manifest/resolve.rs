//! Checks a [`Draft`] as a whole, and groups its services in units.

use super::audit::Audit;
use super::draft::Draft;
use super::entry::{Entry, Home};
use super::order::starting_order;
use super::origin::{At, Origin, latest, suggest};
use super::platform::{self, Platform};
use super::roles::{self, Peer};
use super::tuning::StackKeys;
use super::{Board, Machine, Package, Placement, Program, Service, Unit, max_domains};
use crate::arch::Arch;
use anyhow::Result;
use mortise_image::{Grants, Placement as Slot};

const SHIM: &str = "linux";

/// A service with its references looked up. Indices are those of [`Draft::services`].
pub struct Node<'a> {
    pub entry: &'a Entry,
    package: Package,
    pub calls: Vec<At<usize>>,
    peers: Vec<Peer>,
    /// The service that it is coalesced into, or itself.
    host: usize,
    placement: Placement,
    /// What put it there: its own `placement` or `with`, or its host's `placement`.
    placed_by: &'a Origin,
}

impl Node<'_> {
    pub fn is_shim(&self) -> bool {
        self.entry.name == SHIM || self.entry.grants.contains(Grants::PROGRAMS)
    }
}

/// Makes the board, or refuses the first thing that is wrong with it.
pub fn board(draft: &Draft) -> Result<Board> {
    let machine = machine(draft)?;
    super::devices::check(draft)?;
    super::container::check(&draft.services)?;
    let nodes = (0..draft.services.len()).map(|i| node(draft, i)).collect::<Result<Vec<_>>>()?;
    let order = starting_order(draft, &nodes)?;
    draft.programs.iter().try_for_each(Program::check)?;
    check_crate_names(&nodes)?;
    let secure = super::secure::resolve(draft)?;
    nodes.iter().try_for_each(check_placement)?;
    let mut audit = Audit::new(machine.arch);
    for node in nodes.iter().filter(|node| node.placement == Placement::Domain) {
        audit.service(node.entry, &node.package, node.placed_by)?;
    }
    check_domain_count(&nodes, machine.arch)?;

    let mut position = vec![0; order.len()];
    for (index, &node) in order.iter().enumerate() {
        position[node] = index;
    }
    let mut units = units(&nodes, &order);
    for unit in &mut units {
        let members = unit.services.iter().map(|&member| &nodes[order[member]].entry.stacks);
        unit.stacks = StackKeys::resolve(members)?;
    }
    let mut services: Vec<_> = (order.iter().map(|&node| &nodes[node]))
        .map(|node| Service {
            name: node.entry.name.clone(),
            package: node.package.clone(),
            unit: 0,
            calls: node.calls.iter().map(|call| position[call.value]).collect(),
            peers: node.peers.clone(),
            grants: super::container::grants(node.entry),
            devices: node.entry.devices.iter().map(|device| device.value.clone()).collect(),
            container: node.entry.container.clone(),
            restartable: node.entry.restartable,
            uuid: node.entry.uuid.as_ref().map(|uuid| uuid.value),
            registers: node.entry.registers.as_ref().map(|range| range.value.clone()),
        })
        .collect();
    for (index, unit) in units.iter().enumerate() {
        let restartable = unit.placement != Slot::Kernel
            && unit.services.iter().all(|&member| services[member].restartable);
        for &member in &unit.services {
            (services[member].unit, services[member].restartable) = (index, restartable);
        }
    }
    let (root, programs) = (draft.root.clone(), draft.programs.clone());
    let (mechanisms, power_mw) = (draft.mechanisms.resolve()?, draft.power_mw);
    Ok(Board {
        name: draft.name.clone(),
        machine,
        services,
        units,
        secure,
        mechanisms,
        power_mw,
        root,
        partitions: draft.platform.partitions,
        programs,
        interfaces: draft.net.resolve()?,
    })
}

fn machine(draft: &Draft) -> Result<Machine> {
    let arch = draft.arch.ok_or_else(|| {
        draft.origin.refuse(
            "the board names no architecture",
            "start with `extends = \"qemu-x86_64\"`, or set `arch` under [machine]",
        )
    })?;
    let hardening = draft.hardening.resolve(arch)?;
    let fixed = platform::fixed_machine(draft, arch)?;
    super::iommu::check(draft)?;
    if let Some(machine) = fixed {
        return Ok(Machine { hardening, ..machine });
    }
    let default_cpu = match arch {
        Arch::X86_64 => "max",
        Arch::Aarch64 if hardening.branch_protection => "max",
        Arch::Aarch64 => "cortex-a76",
    };
    let cpu = draft.cpu.as_deref().unwrap_or(default_cpu).to_owned();
    Ok(Machine {
        arch,
        platform: Platform::Qemu,
        hardening,
        cpu,
        cores: draft.cores,
        memory_mib: draft.memory_mib,
        iommu: draft.iommu.is_some(),
        hardware: draft.hardware.clone(),
    })
}

fn node(draft: &Draft, index: usize) -> Result<Node<'_>> {
    let entry = &draft.services[index];
    let package = package(draft, entry)?;
    let mut calls: Vec<At<usize>> = Vec::new();
    let mut peers: Vec<Peer> = Vec::new();
    for At { value: name, origin } in &entry.calls {
        let (peer, callees) = roles::resolve(draft, roles::expand(&package.name, name), origin)?;
        if peers.iter().any(|earlier| earlier.name == peer.name) {
            return Err(origin.refuse(format!("`calls` lists `{name}` twice"), "remove one"));
        }
        calls.extend(callees.into_iter().map(|value| At { value, origin: origin.clone() }));
        peers.push(peer);
    }
    let (host, placement) = host(draft, index)?;
    let placed_by = latest([&entry.home.origin, &draft.services[host].home.origin]);
    Ok(Node { entry, package, calls, peers, host, placement, placed_by })
}

fn package(draft: &Draft, entry: &Entry) -> Result<Package> {
    let name = &entry.name;
    if let Some(At { value: folder, origin }) = &entry.path {
        return Package::read(folder).map_err(|error| {
            origin.refuse(
                format!("`{name}` has no usable crate: {error:#}"),
                "set `path` to the folder of a library crate, relative to this file",
            )
        });
    }
    let builtin = crate::workspace().join("services");
    if !builtin.join(name).is_dir() {
        let known = draft.services.iter().map(|other| other.name.as_str());
        let known = known.filter(|other| builtin.join(other).is_dir());
        return Err(entry.origin.refuse(
            format!("unknown service `{name}`: there is no crate in services/{name}"),
            format!("set `path` to its crate's folder; otherwise, {}", suggest(name, known)),
        ));
    }
    Package::read(&builtin.join(name)).map_err(|error| {
        entry.origin.refuse(format!("`{name}` has no usable crate: {error:#}"), "mend the crate")
    })
}

/// The service that holds service `index`, which may be itself, and its placement.
fn host(draft: &Draft, index: usize) -> Result<(usize, Placement)> {
    let mut path = vec![index];
    let end = loop {
        let home = &draft.services[path[path.len() - 1]].home;
        match &home.value {
            Home::Own(placement) => break Some(*placement),
            Home::With(name) => {
                let next = draft.find(name, &home.origin)?;
                let looped = path.contains(&next);
                path.push(next);
                if looped {
                    break None;
                }
            }
        }
    };
    let (last, links) = (path[path.len() - 1], &path[..path.len() - 1]);
    let name = |index: &usize| draft.services[*index].name.as_str();
    let (what, fix) = match end {
        Some(placement) if links.len() <= 1 => return Ok((last, placement)),
        Some(_) => ("chain", format!("give `{}` `with = \"{}\"`", name(&index), name(&last))),
        None => ("loop", "give one of them a `placement`, and the others `with` that one".into()),
    };
    let route = path.iter().map(name).collect::<Vec<_>>().join(" -> ");
    let origin = latest(links.iter().map(|&link| &draft.services[link].home.origin));
    Err(origin.refuse(format!("`with` {what}: {route}"), fix))
}

/// Services may share a crate, but one build cannot hold two crates of one name.
fn check_crate_names(nodes: &[Node]) -> Result<()> {
    for (index, Node { entry, package, .. }) in nodes.iter().enumerate() {
        let mut earlier = nodes[..index].iter().map(|node| &node.package);
        if let Some(twin) = earlier.find(|p| p.name == package.name && p.folder != package.folder) {
            return Err(entry.path.as_ref().map_or(&entry.origin, |path| &path.origin).refuse(
                format!("the crate in {} is also called `{}`", twin.folder.display(), twin.name),
                format!("change `name` in {}/Cargo.toml", package.folder.display()),
            ));
        }
    }
    Ok(())
}

fn check_placement(node: &Node) -> Result<()> {
    let name = &node.entry.name;
    if node.is_shim() && node.placement != Placement::Kernel {
        return Err(node.placed_by.refuse(
            format!(
                "`{name}` runs programs, so it must be in the kernel, not in a {}",
                node.placement
            ),
            format!("leave `{name}` with `placement = \"kernel\"`"),
        ));
    }
    Ok(())
}

fn check_domain_count(nodes: &[Node], arch: Arch) -> Result<()> {
    let hosts = nodes.iter().enumerate().filter(|(index, node)| node.host == *index);
    let domains: Vec<_> =
        hosts.map(|(_, node)| node).filter(|node| node.placement == Placement::Domain).collect();
    let limit = max_domains(arch);
    if domains.len() <= limit {
        return Ok(());
    }
    let names: Vec<_> = domains.iter().map(|node| node.entry.name.as_str()).collect();
    Err(latest(domains.iter().map(|node| node.placed_by)).refuse(
        format!(
            "too many domains: {arch} has {limit}, and the board asks for {} ({})",
            names.len(),
            names.join(", ")
        ),
        format!("move {} of them to a process, or coalesce with `with`", names.len() - limit),
    ))
}

fn units(nodes: &[Node], order: &[usize]) -> Vec<Unit> {
    let members = |belongs: &dyn Fn(&Node) -> bool| {
        (0..order.len()).filter(|&index| belongs(&nodes[order[index]])).collect()
    };
    let mut units = vec![Unit {
        stacks: Default::default(),
        name: "kernel".to_owned(),
        placement: Slot::Kernel,
        services: members(&|node| node.placement == Placement::Kernel),
    }];
    let mut domains = 0;
    for (index, &host) in order.iter().enumerate().filter(|&(_, &node)| nodes[node].host == node) {
        let placement = match nodes[host].placement {
            Placement::Kernel => continue,
            Placement::Process => Slot::Process(index as u8),
            Placement::Domain => {
                domains += 1;
                Slot::Domain(domains - 1)
            }
        };
        let services = members(&|node| node.host == host);
        units.push(Unit {
            name: nodes[host].entry.name.clone(),
            placement,
            stacks: Default::default(),
            services,
        });
    }
    units
}
