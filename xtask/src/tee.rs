//! A TEE's firmware, and the QEMU machine that boots it with Linux in the normal world.
//!
//! The flash image is Trusted Firmware-A's first stage, then a package (FIP) of its others and of
//! Mortise. Mortise is in two parts, as OP-TEE would be: a header that says where to load it, and
//! the image.

use crate::{
    cli::Options,
    link::{self, System},
    manifest::{Board, Secure},
    qemu::option_value,
    setup::{self, NORMAL_WORLD_ADDRESS},
};
use anyhow::{Context, Result, ensure};
use mortise_image::root;
use std::{
    fs::{self, File},
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
};

/// What Trusted Firmware-A has fixed for this machine.
const SECURE_RAM: Range<u64> = 0x0e10_0000..0x0f00_0000;
const DEVICE_TREE: u64 = 0x4000_0000;
const PACKAGE_OFFSET: usize = 0x4_0000;
const MAX_PACKAGE_BYTES: usize = 4 << 20;
/// The size of QEMU's second flash device, whose file must be just as long.
const FLASH_BYTES: u64 = 64 << 20;

/// Beyond any kernel, and the least RAM that leaves Linux room beyond that.
const INITRAMFS_ADDRESS: u64 = 0x4400_0000;
const LEAST_MEMORY_MIB: u32 = 192;

/// The names of a package's parts.
const BL2: u128 = 0x5ff9ec0b_4d22_3e4d_a544_c39d81c73f0a;
const BL31: u128 = 0x47d4086d_4cfe_9846_9b95_2950cbbd5a00;
const BL32_HEADER: u128 = 0x05d0e189_53dc_1347_8d2b_500a4b7a3e38;
const BL32_IMAGE: u128 = 0x0b70c29b_2a5a_7840_9f65_0a5682738288;

/// Mortise as a BL32.
struct Payload {
    header: Vec<u8>,
    image: Vec<u8>,
}

impl Payload {
    fn new(system: &System, secure: &Secure) -> Result<Self> {
        const VERSION_2_FOR_AARCH64: u32 = 0x0102;
        let nothing = root::encode(std::iter::empty::<root::Entry<'_, &[u8]>>());
        let image = system.image(&nothing.map_err(anyhow::Error::msg)?, 0)?;
        let room = secure.memory.end - secure.load_address;
        ensure!(
            (image.len() as u64) < room,
            "the image takes {} KiB, and `memory` has {} from `load_address` on",
            image.len() >> 10,
            room >> 10
        );
        // One part, with the halves of its address, its kind and its size.
        let part = [1, 0, secure.load_address as u32, 0, image.len() as u32];
        let words = [u32::from_le_bytes(*b"OPTE"), VERSION_2_FOR_AARCH64].into_iter().chain(part);
        Ok(Self { header: words.flat_map(u32::to_le_bytes).collect(), image })
    }

    /// The contents of QEMU's first flash device.
    fn firmware(&self, secure: &Secure) -> Result<Vec<u8>> {
        check_layout(secure)?;
        let folder = setup::trusted_firmware()?;
        let stage = |name| fs::read(folder.join(name));
        let (bl2, bl31, mut flash) = (stage("bl2.bin")?, stage("bl31.bin")?, stage("bl1.bin")?);
        let package = package(&[
            (BL2, &bl2),
            (BL31, &bl31),
            (BL32_HEADER, &self.header),
            (BL32_IMAGE, &self.image),
        ]);
        ensure!(
            package.len() <= MAX_PACKAGE_BYTES,
            "the firmware takes {} KiB, and QEMU's has room for {}",
            package.len() >> 10,
            MAX_PACKAGE_BYTES >> 10
        );
        flash.resize(PACKAGE_OFFSET, 0);
        flash.extend(package);
        Ok(flash)
    }
}

/// A table of contents that ends in an entry with no name, and then the parts.
fn package(parts: &[(u128, &[u8])]) -> Vec<u8> {
    const NAME_AND_SERIAL: u64 = 1 << 32 | 0xaa64_0001;
    const ENTRY_BYTES: usize = 40;
    let mut table = [NAME_AND_SERIAL, 0].map(u64::to_le_bytes).concat();
    let (start, mut contents) = (table.len() + ENTRY_BYTES * (parts.len() + 1), Vec::new());
    for (name, part) in parts.iter().copied().chain([(0, &[][..])]) {
        table.extend(name.to_be_bytes());
        table.extend(
            [start + contents.len(), part.len(), 0].map(|it| (it as u64).to_le_bytes()).concat(),
        );
        contents.extend(part);
    }
    [table, contents].concat()
}

/// The file of `--secure-store`, which is locked while this lives.
struct Store {
    path: PathBuf,
    _lock: File,
}

impl Store {
    /// Opens a store, or makes a blank one of a file that is missing or empty.
    fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = File::options().write(true).create(true).truncate(false).open(path)?;
            file.try_lock().context("another run is using it")?;
            let metadata = file.metadata()?;
            let is_store = metadata.is_file() && [0, FLASH_BYTES].contains(&metadata.len());
            ensure!(is_store, "it is not a store, which is a file of {} MiB", FLASH_BYTES >> 20);
            if metadata.len() == 0 {
                file.set_len(FLASH_BYTES)?;
            }
            Ok(Self { path: std::path::absolute(path)?, _lock: file })
        };
        open().with_context(|| format!("--secure-store {}", path.display()))
    }
}

/// All of a TEE's machine but Linux.
pub struct Tee {
    pub firmware: Vec<u8>,
    pub elves: Vec<PathBuf>,
    store: Option<Store>,
}

impl Tee {
    pub fn build(board: &Board, secure: &Secure, options: &Options) -> Result<Self> {
        let has_room = options.mem.unwrap_or(board.machine.memory_mib) >= LEAST_MEMORY_MIB;
        ensure!(has_room, "a TEE's normal world needs {LEAST_MEMORY_MIB} MiB of memory");
        let store = options.secure_store.as_deref().map(Store::open).transpose()?;
        let system = link::build(board)?;
        let firmware = Payload::new(&system, secure)?.firmware(secure)?;
        Ok(Self { firmware, elves: system.elves().to_vec(), store })
    }

    /// What tells Linux where its initramfs is, since the firmware does not.
    pub fn initramfs_argument(bytes: usize) -> String {
        format!(" initrd={INITRAMFS_ADDRESS:#x},{bytes}")
    }

    /// Gives `qemu` a secure world, and puts Linux where the firmware will start it.
    pub fn load_into(&self, qemu: &mut Command, kernel: &Path, initramfs: &Path) {
        qemu.args(["-M", "secure=on"]);
        for (file, address) in [(kernel, NORMAL_WORLD_ADDRESS), (initramfs, INITRAMFS_ADDRESS)] {
            let loader = format!("loader,force-raw=on,addr={address:#x},file=");
            qemu.arg("-device").arg(option_value(&loader, file));
        }
        if let Some(Store { path, .. }) = &self.store {
            qemu.arg("-drive").arg(option_value("if=pflash,unit=1,format=raw,file=", path));
        }
    }
}

/// Writes the BL32 beside `file`, where other firmware can take it from, and returns whether
/// QEMU's can have it too.
pub fn write_payload(board: &Board, secure: &Secure, file: &Path) -> Result<bool> {
    let Payload { header, image } = Payload::new(&link::build(board)?, secure)?;
    for (extension, bytes) in [("bl32-header", header), ("bl32", image)] {
        let file = file.with_added_extension(extension);
        fs::write(&file, bytes).with_context(|| format!("cannot write {}", file.display()))?;
        eprintln!("Wrote {}.", file.display());
    }
    if secure.has_development_key() {
        eprintln!("warning: anybody can unseal this TEE's store; set `device_key` in [secure]");
    }
    Ok(check_layout(secure).inspect_err(|why| eprintln!("No firmware is packed: {why}")).is_ok())
}

fn check_layout(Secure { memory, shared, device_tree, .. }: &Secure) -> Result<()> {
    let holds = |outer: Range<u64>, inner: &Range<u64>| {
        outer.start <= inner.start && inner.end <= outer.end
    };
    ensure!(
        holds(SECURE_RAM, memory)
            && *device_tree == DEVICE_TREE
            && holds(DEVICE_TREE..NORMAL_WORLD_ADDRESS, shared),
        "QEMU's firmware needs `memory` within {SECURE_RAM:#x?}, `device_tree` at \
         {DEVICE_TREE:#x}, and `shared` between that and {NORMAL_WORLD_ADDRESS:#x}"
    );
    Ok(())
}
