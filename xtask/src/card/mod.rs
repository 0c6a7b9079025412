//! The Raspberry Pi 4's SD card: an MBR, a FAT partition to boot from, the root, and maybe data.
//!
//! QEMU does not run the Pi's firmware. [`Card`] does that part: it takes the kernel and the device
//! tree from the boot partition, and hands them to QEMU.

mod fat;
mod payload;

use crate::{
    boot::Job,
    cli::Options,
    drive, link,
    manifest::Board,
    network::Network,
    qemu::Inherit,
    root::CardPlan,
    setup::{self, PI_DEVICE_TREE, Staging},
};
use anyhow::{Context, Result, ensure};
use std::{
    fs::{self, File},
    io::Write,
    ops::Range,
    os::unix::fs::{FileExt, PermissionsExt},
    path::{self, Path, PathBuf},
    process::Command,
};

const MIB: u64 = 1 << 20;
const SECTOR_BYTES: u64 = 512;
/// Partitions start on the erase blocks that cards usually have.
const ALIGNMENT: u64 = 4 * MIB;
const BOOT: Range<u64> = ALIGNMENT..ALIGNMENT + 64 * MIB;
/// The least room that the root has for what the guest writes.
const SPARE_BYTES: u64 = 128 * MIB;

/// Where the MBR has its entries, and the size of one.
const TABLE: u64 = 446;
const ENTRY_BYTES: usize = 16;
const FAT32: u8 = 0x0c;
const LINUX: u8 = 0x83;

const KERNEL: &str = "kernel8.img";

fn config() -> String {
    format!(
        "# Mortise depends on each of these.\n\
         arm_64bit=1\n\
         kernel={KERNEL}\n\
         kernel_address=0x200000\n\
         device_tree={PI_DEVICE_TREE}\n\
         upstream_kernel=1\n\
         enable_gic=1\n\
         enable_uart=1\n\
         init_uart_clock=48000000\n"
    )
}

/// Refuses the options that ask for hardware which the board lacks.
pub fn check(options: &Options) -> Result<()> {
    ensure!(
        options.disk.is_none(),
        "the Raspberry Pi 4 has no place for --disk; use [partitions.data]"
    );
    ensure!(options.smp.is_none_or(|cores| cores == 4), "the Raspberry Pi 4 always has four cores");
    ensure!(
        options.mem.is_none(),
        "QEMU's Raspberry Pi 4 has a fixed memory, so --mem cannot apply"
    );
    ensure!(!options.linux, "--linux cannot boot the Raspberry Pi 4; compare on qemu-aarch64");
    Ok(())
}

/// Writes a card that boots to a shell, and returns the files that have its symbols. Whatever was at
/// `path` stays until the card is whole.
pub fn write(board: &Board, options: &Options, path: &Path) -> Result<Vec<PathBuf>> {
    check(options)?;
    let has_nics =
        !(board.interfaces.is_empty() && options.nics.is_empty() && options.forwards.is_empty());
    let has_driver = board.services.iter().any(|it| it.name == "net" && it.calls.len() > 1);
    ensure!(has_driver || !has_nics, "this board has no network driver; extend `rpi4`");
    let is_file = fs::metadata(path).map_or(true, |old| old.is_file());
    ensure!(
        is_file,
        "{} is not a regular file; write one, and copy it to the card",
        path.display()
    );
    let path = fs::canonicalize(path).or_else(|_| path::absolute(path))?;
    let unwritable = || format!("cannot write {}", path.display());
    let mut partial = tempfile::Builder::new();
    let partial = partial.permissions(PermissionsExt::from_mode(0o666));
    let card = partial.tempfile_in(path.with_file_name("")).with_context(unwritable)?;

    let CardPlan { first_root, root } = CardPlan::new(board, options)?;
    let system = link::build(board)?;
    let mut files = vec![
        ("config.txt".to_owned(), config().into_bytes()),
        (KERNEL.to_owned(), system.image(&first_root.archive()?, 0)?),
    ];
    for entry in fs::read_dir(setup::pi_firmware()?)? {
        let entry = entry?;
        files.push((entry.file_name().to_string_lossy().into_owned(), fs::read(entry.path())?));
    }

    let least_root = (root.bytes()? + SPARE_BYTES).max(u64::from(board.partitions.root_mib) * MIB);
    let data_bytes = board.partitions.data_mib.map_or(0, |mib| u64::from(mib) * MIB);
    let (root_place, data_place) = lay_out(least_root, data_bytes)?;
    card.as_file().set_len(data_place.end).with_context(unwritable)?;
    fat::write(card.as_file(), BOOT, &files).context("cannot make the boot partition")?;
    root.format("root", card.path(), &root_place)?;
    let mut table = vec![(FAT32, BOOT), (LINUX, root_place)];
    if !data_place.is_empty() {
        Staging::empty()?.format("data", card.path(), &data_place)?;
        table.push((LINUX, data_place));
    }
    card.as_file().write_all_at(&boot_record(&table), TABLE)?;
    card.persist(&path).with_context(unwritable)?;
    Ok(system.elves().to_vec())
}

/// Places the root and the data. QEMU takes only a card whose size is a power of two, so the root
/// gets what that leaves over.
fn lay_out(least_root: u64, data_bytes: u64) -> Result<(Range<u64>, Range<u64>)> {
    let data_bytes = data_bytes.next_multiple_of(ALIGNMENT);
    let end = (BOOT.end + least_root + data_bytes).next_power_of_two();
    ensure!(end / SECTOR_BYTES <= u32::MAX.into(), "the partitions take more than 1 TiB");
    Ok((BOOT.end..end - data_bytes, end - data_bytes..end))
}

/// The MBR, from its table on.
fn boot_record(partitions: &[(u8, Range<u64>)]) -> Vec<u8> {
    /// In the place of a cylinder, head and sector: go by the sector's number.
    const BY_NUMBER: [u8; 3] = [0xfe, 0xff, 0xff];
    let sectors = |bytes: u64| ((bytes / SECTOR_BYTES) as u32).to_le_bytes();
    let entry = |(kind, place): &(u8, Range<u64>)| {
        let (start, count) = (sectors(place.start), sectors(place.end - place.start));
        [&[0][..], &BY_NUMBER, &[*kind], &BY_NUMBER, &start, &count].concat()
    };
    let mut record: Vec<u8> = partitions.iter().flat_map(entry).collect();
    record.resize(4 * ENTRY_BYTES, 0);
    record.extend([0x55, 0xaa]);
    record
}

/// A card in QEMU's slot, which no other run can have.
pub struct Card {
    file: File,
    device_tree: Vec<u8>,
}

impl Card {
    /// Also returns the card's kernel, with `job` in the place of its shell, and the NICs that it
    /// and `options` name.
    pub fn open(path: &Path, job: &Job, options: &Options) -> Result<(Self, Vec<u8>, Network)> {
        let file = drive::open_image(path, drive::Changes::Kept)?;
        let names = [KERNEL, PI_DEVICE_TREE];
        let [kernel, device_tree] = drive::first_partition(&file)?
            .context("it has no partitions")
            .and_then(|start| fat::read(&file, start, names))
            .context("it is not a card that `image --board rpi4` has written")?;
        let bytes = file.metadata()?.len();
        ensure!(
            bytes.is_power_of_two(),
            "QEMU needs its size to be a power of two; `truncate -s {}` makes it one",
            bytes.next_power_of_two()
        );
        let (kernel, network) = payload::with_job(&kernel, job, options)
            .with_context(|| format!("cannot use its {KERNEL}"))?;
        Ok((Self { file, device_tree }, kernel, network))
    }

    /// The lock goes to `qemu` with the file.
    pub fn attach(&self, qemu: &mut Command) -> Result<()> {
        let mut tree = tempfile::tempfile()?;
        tree.write_all(&self.device_tree)?;
        let [tree, card] =
            [tree, self.file.try_clone()?].map(|file| qemu.inherit_path(file.into()));
        qemu.args(["-dtb", &tree, "-drive", &format!("if=sd,format=raw,file={card}")]);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_are_aligned_and_fill_a_card_that_qemu_takes() {
        for (root_mib, data_mib) in [(130, 0), (188, 0), (189, 0), (130, 17), (5000, 1 << 19)] {
            let (root, data) = lay_out(root_mib * MIB, data_mib * MIB).unwrap();
            assert!(
                root.end - root.start >= root_mib * MIB && data.end - data.start >= data_mib * MIB
            );
            assert_eq!((root.start, root.end, data.start % ALIGNMENT), (BOOT.end, data.start, 0));
            assert!(data.end.is_power_of_two());
        }
        assert!(lay_out(1 << 39, 1 << 39).is_err());
    }
}
