//! The files of `/proc/PID` about its address space.

use super::kib;
use crate::Server;
use crate::memory::{AddressSpace, PAGE};
use crate::paths::Anchor;
use crate::task::Task;
use crate::user::UserAddr;
use core::fmt::Write;
use core::ops::Range;
use mortise_fallible::Vec;
use mortise_interfaces::files::{DeviceNumber, MAX_PATH_BYTES};
use mortise_interfaces::pager::{CommonPage, Layout, Region, Residency, Shown, Traits};
use mortise_service::system::{PageRange, Permissions, Sharing};
use mortise_service::{Context, Error, Result};

/// Where the name of a region starts in its line.
const NAME_COLUMN: usize = 73;

/// The regions that end above `address`, in order. A failure is the last item.
pub fn regions<'a>(
    shim: &'a Server,
    cx: &'a Context,
    layout: Layout,
    address: u64,
) -> impl Iterator<Item = Result<Region>> + 'a {
    let after = move |address| match shim.peers.mem.region(cx, layout, address) {
        Ok(Some(region)) if region.range.end <= address.max(region.range.start) => {
            Some(Err(Error::IO))
        }
        answer => answer.transpose(),
    };
    core::iter::successors(after(address), move |last| after(last.ok()?.range.end))
}

/// Fills `text` with as much of `range` as can be read, in an address space that may be another's.
pub fn read(
    task: &Task,
    memory: &AddressSpace,
    range: Range<u64>,
    text: &mut Vec<u8>,
) -> Result<()> {
    text.resize_with(range.end.saturating_sub(range.start) as usize, || 0)?;
    let count = memory.peek(task, UserAddr(range.start), text)?;
    text.truncate(count);
    Ok(())
}

/// Resident pages, sorted as `smaps` does.
#[derive(Default)]
struct Tally {
    resident: u64,
    dirty: u64,
    exclusive: u64,
    anonymous: u64,
    locked: u64,
}

impl Tally {
    fn add(&mut self, task: &Task, layout: Layout, region: &Region) -> Result<()> {
        let Residency { resident_pages, dirty_pages, exclusive_pages } =
            task.shim.peers.mem.residency(&task.cx, layout, region.range)?;
        let resident = resident_pages.min((region.range.end - region.range.start) / PAGE);
        let dirty = dirty_pages.min(resident);
        self.resident += resident;
        self.dirty += dirty;
        self.exclusive += exclusive_pages.min(dirty);
        self.anonymous += if region.sharing == Sharing::Private { dirty } else { 0 };
        self.locked += if region.traits.contains(Traits::LOCKED) { resident } else { 0 };
        Ok(())
    }

    /// How many share a page is not counted, so there is no `Pss`.
    fn write(&self, text: &mut Vec<u8>) -> Result<()> {
        write_sizes(
            text,
            &[
                ("Rss:", self.resident),
                ("Shared_Clean:", self.resident - self.dirty),
                ("Shared_Dirty:", self.dirty - self.exclusive),
                ("Private_Clean:", 0),
                ("Private_Dirty:", self.exclusive),
                ("Anonymous:", self.anonymous),
                ("Swap:", 0),
                ("Locked:", self.locked),
            ],
        )
    }
}

/// Writes lines in the form of `meminfo`.
pub fn write_sizes(text: &mut Vec<u8>, sizes: &[(&str, u64)]) -> Result<()> {
    Ok(sizes
        .iter()
        .try_for_each(|&(label, pages)| writeln!(text, "{label:<16}{:>8} kB", kib(pages)))?)
}

/// Where in which file a region starts.
type Origin = (u64, DeviceNumber, u64);

fn write_line(
    text: &mut Vec<u8>,
    range: PageRange,
    mode: [char; 4],
    origin: Origin,
    name: &[u8],
) -> Result<()> {
    let (start, (offset, DeviceNumber { major, minor }, inode)) = (text.len(), origin);
    write!(text, "{:08x}-{:08x} ", range.start, range.end)?;
    mode.iter().try_for_each(|&letter| text.write_char(letter))?;
    write!(text, " {offset:08x} {major:02x}:{minor:02x} {inode} ")?;
    if !name.is_empty() {
        text.resize_with(text.len().max(start + NAME_COLUMN), || b' ')?;
    }
    for &byte in name {
        if byte == b'\n' { text.write_str("\\012")? } else { text.push(byte)? }
    }
    Ok(text.push(b'\n')?)
}

/// Writes the line of `maps` for each region, followed by what `more` adds.
fn list(
    task: &Task,
    memory: &AddressSpace,
    text: &mut Vec<u8>,
    more: impl Fn(&Region, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let (cx, mut path) = (&task.cx, Vec::new());
    let (root, stack) = (task.paths.get(cx, Anchor::Root)?, memory.startup(cx).stack);
    let root = root.node().ok_or(Error::NOENT)?;
    path.resize_with(MAX_PATH_BYTES, || 0)?;
    for region in regions(task.shim, cx, memory.layout(), 0) {
        let region @ Region { range, permissions, .. } = region?;
        let mut origin = Origin::default();
        let name: &[u8] = match region.shown {
            Shown::Stack if (range.start..range.end).contains(&stack) => b"[stack]",
            Shown::Zeros | Shown::Stack => b"",
            Shown::Heap => b"[heap]",
            Shown::Common(CommonPage::Data) => b"[vvar]",
            Shown::Common(CommonPage::Code) => b"[vdso]",
            Shown::Cache { backing, first_page } => {
                // It fails if the region has just been unmapped, or if its path is too long.
                let file = task
                    .shim
                    .peers
                    .fs
                    .describe_backing(cx, backing, Some(root), (&mut path[..]).into())
                    .ok();
                origin.0 = first_page.saturating_mul(PAGE);
                file.inspect(|file| (origin.1, origin.2) = (file.volume, file.inode));
                file.and_then(|file| path.get(..file.path_bytes)).unwrap_or_default()
            }
        };
        let letter = |one, letter| if permissions.contains(one) { letter } else { '-' };
        let mode = [
            letter(Permissions::READ, 'r'),
            letter(Permissions::WRITE, 'w'),
            letter(Permissions::EXECUTE, 'x'),
            if region.sharing == Sharing::Shared { 's' } else { 'p' },
        ];
        write_line(text, range, mode, origin, name)?;
        more(&region, text)?;
    }
    Ok(())
}

pub fn maps(task: &Task, memory: &AddressSpace, text: &mut Vec<u8>) -> Result<()> {
    list(task, memory, text, |_, _| Ok(()))
}

pub fn smaps(task: &Task, memory: &AddressSpace, text: &mut Vec<u8>) -> Result<()> {
    list(task, memory, text, |region @ Region { range, permissions, ceiling, traits, .. }, text| {
        let pages = (range.end - range.start) / PAGE;
        write_sizes(text, &[("Size:", pages), ("KernelPageSize:", 1), ("MMUPageSize:", 1)])?;
        let mut tally = Tally::default();
        tally.add(task, memory.layout(), region)?;
        tally.write(text)?;
        let flags = [
            ("rd", permissions.contains(Permissions::READ)),
            ("wr", permissions.contains(Permissions::WRITE)),
            ("ex", permissions.contains(Permissions::EXECUTE)),
            ("sh", region.sharing == Sharing::Shared),
            ("mr", ceiling.contains(Permissions::READ)),
            ("mw", ceiling.contains(Permissions::WRITE)),
            ("me", ceiling.contains(Permissions::EXECUTE)),
            ("gd", region.shown == Shown::Stack),
            ("lo", traits.contains(Traits::LOCKED)),
            ("dc", traits.contains(Traits::NOT_INHERITED)),
            ("wf", traits.contains(Traits::WIPED_ON_FORK)),
        ];
        text.write_str("VmFlags: ")?;
        flags
            .iter()
            .filter(|(_, is_set)| *is_set)
            .try_for_each(|(flag, _)| write!(text, "{flag} "))?;
        Ok(text.push(b'\n')?)
    })
}

pub fn rollup(task: &Task, memory: &AddressSpace, text: &mut Vec<u8>) -> Result<()> {
    let (mut tally, mut start, mut end) = (Tally::default(), None, 0);
    for region in regions(task.shim, &task.cx, memory.layout(), 0) {
        let region = region?;
        tally.add(task, memory.layout(), &region)?;
        (start, end) = (start.or(Some(region.range.start)), region.range.end);
    }
    let range = PageRange { start: start.unwrap_or(0), end };
    write_line(text, range, ['-', '-', '-', 'p'], Origin::default(), b"[rollup]")?;
    tally.write(text)
}
