//! From a board and the command line to all that a machine starts with: files and drives.
//!
//! A small root is the one in memory. With packages or a `--rootfs` it is on a drive, and the one
//! in memory holds only init and what init is to add to the other.

use super::commands::{PATH, command, programs, search_path, today};
use super::{Abi, HostCopy, Root};
use crate::{
    boot::Job,
    cli::Options,
    drive::{Changes, Drive},
    manifest::{self, Board},
    network::{DHCP_SCRIPT, Network, router_script},
    setup::{self, PackageName, Staging, UnknownPackage},
};
use anyhow::{Context, Result, ensure};
use mortise_init::{Description, Interface, Storage};
use std::{
    ffi::{CStr, CString, OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// What a machine starts with.
pub struct Plan {
    /// The root in memory.
    pub first_root: Root,
    /// In the order of their devices.
    pub drives: Vec<Drive>,
}

impl Plan {
    pub fn new(board: &Board, options: &Options, network: &Network, job: &Job) -> Result<Self> {
        let (arch, is_linux) = (board.machine.arch, options.linux || board.is_secure());
        let (hardware, containers) =
            (&board.machine.hardware, board.services.iter().flat_map(|it| &it.container));
        let reads_fat = containers.flat_map(|it| &it.filesystems).any(|kind| kind == "vfat");
        ensure!(
            !options.linux || board.stacks().len() < 2,
            "--linux has one network stack, and this board has several"
        );
        let data = options.disk.as_deref().map(|file| {
            Drive::open_data(file, reads_fat).with_context(|| format!("--disk {}", file.display()))
        });
        let data = data.transpose()?;
        let mut root = users_root(board, options)?;
        ensure!(
            data.is_none() || !root.has_files_in("data"),
            "cannot copy into /data: the mount of --disk would hide it"
        );

        let path = search_path(options);
        let (programs, system) = (programs(&mut root, board, &path)?, root.beneath.take());
        let storage = Storage {
            root: system.as_ref().map(|drive| drive.device(hardware.controller, 0)),
            data: data
                .as_ref()
                .map(|drive| drive.device(hardware.controller, system.is_some().into())),
            data_is_fat: data.as_ref().is_some_and(Drive::is_fat),
            keep_tmp: system.is_none() && root.has_files_in("tmp"),
            read_only: board.root.read_only,
            root_persists: false,
        };

        let binaries = super::base::build_programs(arch, abi(board, options))?;
        root.install("usr/bin/svcctl", &binaries.join("svcctl"))?;
        let interfaces = network.interfaces();
        if is_linux && interfaces.iter().any(|interface| interface.dhcp) {
            root.write(relative(Interface::DHCP_SCRIPT), 0o700, DHCP_SCRIPT)?;
        }
        let is_router = interfaces.iter().any(|interface| !interface.rules.is_empty());
        if is_linux && is_router {
            let script = relative(Interface::ROUTER_SCRIPT);
            root.write(&script, 0o700, router_script(&interfaces))?;
            for file in setup::nft(arch)?.read_dir()? {
                let file = file?;
                root.install(script.with_file_name(file.file_name()), &file.path())?;
            }
        }
        if system.is_some() {
            root = Root::carrying(&root)?;
        }
        root.install("init", &binaries.join("init"))?;
        let drives: Vec<Drive> = system.into_iter().chain(data).collect();
        let mut modules = Vec::new();
        if is_linux {
            ensure!(
                drives.len() < 2 || hardware.controller == manifest::Controller::Virtio,
                "Linux names this controller's drives in no fixed order, so it could take --disk \
                 for the root\n  fix: compare on a board with `disk = \"virtio\"`"
            );
            let needs = setup::Needs {
                disks: !drives.is_empty(),
                fat: storage.data_is_fat,
                nics: !interfaces.is_empty(),
                routing: is_router,
                tee: board.is_secure() && !options.linux,
            };
            for file in setup::Linux::with(arch, hardware, needs)?.modules {
                let path =
                    CString::new(format!("{}/{}", Description::MODULES.to_str()?, modules.len()))?;
                root.install(relative(&path), &file)?;
                modules.push(path);
            }
        }
        let console = ["svcctl", "shell"].map(OsString::from);
        let has_no_shell = job.command.is_empty() && abi(board, options) == Abi::Native;
        let job = if has_no_shell { &Job { command: &console, ..*job } } else { job };
        let (command, mode) = (command(job, &path)?, job.mode);
        let description =
            Description { command, mode, programs, storage, interfaces, modules, earliest_date: 0 };
        let description = description.encode().map_err(anyhow::Error::msg)?;
        root.write(relative(Description::PATH), 0o600, description)?;
        Ok(Self { first_root: root, drives })
    }

    /// Refuses a program's user that the root will not have, if that is known without a download.
    pub fn check(board: &Board, options: &Options) -> Result<()> {
        board.check_native(options)?;
        if options.rootfs.is_some()
            || !options.packages.is_empty()
            || !board.root.packages.is_empty()
        {
            return Ok(());
        }
        let mut root = Root::skeleton()?;
        add_copies(&mut root, board, options)?;
        programs(&mut root, board, PATH).map(drop)
    }
}

/// What a card holds.
pub struct CardPlan {
    /// The root in memory, whose init runs a shell.
    pub first_root: Root,
    /// The one on the card. It is whole, so nothing that the guest changes is put back at a boot.
    pub root: Staging,
}

impl CardPlan {
    pub fn new(board: &Board, options: &Options) -> Result<Self> {
        let (mut files, has_data) =
            (users_root(board, options)?, board.partitions.data_mib.is_some());
        ensure!(
            !has_data || !files.has_files_in("data"),
            "cannot copy into /data: the mount of [partitions.data] would hide it"
        );
        let (path, job) = (search_path(options), Job::standalone());
        let description = Description {
            command: command(&job, &path)?,
            mode: job.mode,
            programs: programs(&mut files, board, &path)?,
            storage: Storage {
                root: Some(c"/dev/mmcblk0p2".into()),
                data: has_data.then(|| c"/dev/mmcblk0p3".into()),
                data_is_fat: false,
                keep_tmp: files.has_files_in("tmp"),
                read_only: board.root.read_only,
                root_persists: true,
            },
            interfaces: board.interfaces.clone(),
            modules: Vec::new(),
            earliest_date: today(),
        };
        let binaries = super::base::build_programs(board.machine.arch, Abi::Linux)?;
        files.install("usr/bin/svcctl", &binaries.join("svcctl"))?;
        let root = match (&options.rootfs, &packages(board, options)[..]) {
            (Some(source), _) => Staging::of(source)?,
            (None, []) => Staging::empty()?,
            (None, packages) => {
                Staging::of_packages(&setup::packages(board.machine.arch, packages)?)?
            }
        };
        files.add_to(&root.tree(), &root.attic())?;

        let mut first_root = Root::carrying(&Root::default())?;
        first_root.install("init", &binaries.join("init"))?;
        let description = description.encode().map_err(anyhow::Error::msg)?;
        first_root.write(relative(Description::PATH), 0o600, description)?;
        Ok(Self { first_root, root })
    }
}

fn abi(board: &Board, options: &Options) -> Abi {
    if board.is_native() && !options.linux { Abi::Native } else { Abi::Linux }
}

fn packages(board: &Board, options: &Options) -> Vec<PackageName> {
    let listed = board.root.packages.iter().map(|package| &package.value);
    listed.chain(&options.packages).cloned().collect()
}

/// The root as the user has asked for it.
fn users_root(board: &Board, options: &Options) -> Result<Root> {
    board.check_native(options)?;
    let (arch, packages) = (board.machine.arch, packages(board, options));
    let mut root = if let Some(rootfs) = &options.rootfs {
        ensure!(packages.is_empty(), "--rootfs is a whole root, so it cannot have packages added");
        let drive =
            rootfs_drive(rootfs).with_context(|| format!("--rootfs {}", rootfs.display()))?;
        Root::completing(drive, arch)?
    } else if abi(board, options) == Abi::Native {
        Root::skeleton()?
    } else if packages.is_empty() {
        Root::base(arch)?
    } else {
        let folder = setup::packages(arch, &packages).map_err(|error| blame(error, board))?;
        Root::over(Drive::open(&setup::packages_image(&folder)?, Changes::Dropped)?)
    };
    add_copies(&mut root, board, options)?;
    Ok(root)
}

fn add_copies(root: &mut Root, board: &Board, options: &Options) -> Result<()> {
    let overlay = board.root.overlay.as_deref().map(HostCopy::whole);
    let copies: Vec<_> = overlay.into_iter().chain(options.copies.iter().cloned()).collect();
    root.copy_in(&copies, options.mem.unwrap_or(board.machine.memory_mib))
}

fn rootfs_drive(source: &Path) -> Result<Drive> {
    let image = if source.is_dir() { None } else { Drive::probe(source, Changes::Dropped)? };
    image.map_or_else(|| Drive::open(&setup::root_image(source)?, Changes::Dropped), Ok)
}

/// Points at the manifest's line, if that is where an unknown package is named.
fn blame(error: anyhow::Error, board: &Board) -> anyhow::Error {
    let Some(unknown) = error.downcast_ref::<UnknownPackage>() else { return error };
    match board.root.packages.iter().find(|package| package.value == unknown.name) {
        Some(package) => package.refuse(unknown, "use a name that `apt-cache search` lists"),
        None => anyhow::anyhow!("{unknown}"),
    }
}

/// One of init's absolute paths, as [`Root`] names it.
pub(super) fn relative(path: &CStr) -> PathBuf {
    Path::new(OsStr::from_bytes(path.to_bytes())).iter().skip(1).collect()
}
