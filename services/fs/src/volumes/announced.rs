//! The names that other services have `fs` show: terminals, devices, interfaces, cores and groups.

use super::fixed::{PROCESSORS, add_file, directory};
use crate::Server;
use crate::entry::Entry;
use crate::node::{Attributes, Role};
use core::fmt::Write;
use mortise_fallible::Vec;
use mortise_interfaces::characters::DeviceNode;
use mortise_interfaces::files::{DeviceNumber, FileKind, Report, Target};
use mortise_interfaces::network::{self, Attribute};
use mortise_interfaces::nodes::{Controllers, GroupFacts, GroupId, Nodes, TERMINAL_MAJOR};
use mortise_service::{Context, Error, Result, Short, Sink};

/// It has a link by each interface's name, to a directory by its index.
const INTERFACES: &str = "class/net";

fn numbered(prefix: &str, number: u32) -> Result<Short<16>> {
    let mut name = Short::default();
    write!(name, "{prefix}{number}")?;
    Ok(name)
}

/// Removes a name that is not a directory's.
fn remove(cx: &Context, parent: &Entry, name: &[u8]) -> Result<()> {
    let mut directory = parent.node.lock(cx);
    let entry = directory.children.remove(name).ok_or(Error::NOENT)?;
    entry.node.lock(cx).attributes.links = 0;
    entry.mark_removed(cx);
    Ok(())
}

impl Nodes for Server {
    fn add_terminal(&self, cx: &Context, number: u32) -> Result<()> {
        let mut attributes = Attributes::new(FileKind::Character, 0o600, cx.date().into());
        (attributes.user, attributes.group) = (cx.caller.identity.user, cx.caller.identity.group);
        let role = Role::Device(DeviceNumber { major: TERMINAL_MAJOR, minor: number });
        let name = numbered("", number)?;
        Entry::populate(cx, &self.volumes.terminals.root, &name, attributes, role).map(drop)
    }

    fn add_character(&self, cx: &Context, node: DeviceNode) -> Result<()> {
        let DeviceNode { name, listed_in, number } = node;
        let text = |bytes| str::from_utf8(bytes).map_err(|_| Error::INVAL);
        let kind = directory(cx, &self.volumes.system.root, text(&listed_in)?)?;
        let (folder, name) = text(&name)?.rsplit_once('/').unwrap_or(("", text(&name)?));
        add_file(cx, &directory(cx, &kind, name)?, "dev", 0o444, Role::NumberOf(number))?;
        let attributes = Attributes::new(FileKind::Character, 0o600, cx.date().into());
        let folder = directory(cx, &self.volumes.devices.root, folder)?;
        Entry::populate(cx, &folder, name.as_bytes(), attributes, Role::Device(number)).map(drop)
    }

    fn remove_terminal(&self, cx: &Context, number: u32) -> Result<()> {
        remove(cx, &self.volumes.terminals.root, &numbered("", number)?)
    }

    fn add_interface(&self, cx: &Context, index: u32, name: &[u8]) -> Result<()> {
        let (top, mut target) = (&self.volumes.system.root, Vec::new());
        write!(target, "../../devices/net/{index}")?;
        let own =
            directory(cx, top, str::from_utf8(&target["../../".len()..]).map_err(|_| Error::IO)?)?;
        if own.node.lock(cx).children.get(&b"ifindex"[..]).is_none() {
            for &(attribute, path) in Attribute::ALL {
                let report = Report::Network(network::Report::Interface(index, attribute));
                add_file(cx, &own, path, 0o444, Role::Redirect(Target::Report(report)))?;
            }
        }
        let attributes = Attributes::new(FileKind::Symlink, 0o777, cx.date().into());
        Entry::populate(
            cx,
            &directory(cx, top, INTERFACES)?,
            name,
            attributes,
            Role::Symlink(target),
        )
        .map(drop)
    }

    fn remove_interface(&self, cx: &Context, name: &[u8]) -> Result<()> {
        remove(cx, &*directory(cx, &self.volumes.system.root, INTERFACES)?, name)
    }

    fn describe_group(&self, cx: &Context, group: GroupId, path: Sink<'_>) -> Result<GroupFacts> {
        self.volumes.groups.describe(cx, group, path)
    }

    fn occupy_group(&self, cx: &Context, group: GroupId, is_occupied: bool) -> Result<()> {
        self.volumes.groups.occupy(cx, group, is_occupied)
    }

    fn enable_controllers(&self, cx: &Context, group: GroupId, enabled: Controllers) -> Result<()> {
        self.volumes.groups.enable(cx, group, enabled)
    }

    fn add_processor(&self, cx: &Context, core: u32) -> Result<()> {
        let processors = directory(cx, &self.volumes.system.root, PROCESSORS)?;
        let attributes = Attributes::new(FileKind::Directory, 0o555, cx.date().into());
        let name = numbered("cpu", core)?;
        Entry::populate(cx, &processors, &name, attributes, Role::Stored).map(drop)
    }
}
