//! The Linux of a driver container: Debian's source, built for the architecture in `linux-arch`.
//!
//! All containers share one tree, and its objects for each processor. Only the first build
//! compiles Linux's core, and each result is kept under a name made from all that went into it.

use super::{
    apt::{Apt, BACKPORTS},
    c_compiler, cache, host_tool,
    linux::LINUX_SERIES,
};
use crate::{
    arch::Arch,
    manifest::{Cited, Setting},
    tool,
};
use anyhow::{Context, Result};
use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

const OBJECT: &str = "container.o";
/// Otherwise the host's names and the time go into the image.
const ANONYMOUS: [&str; 3] =
    ["KBUILD_BUILD_USER=mortise", "KBUILD_BUILD_HOST=mortise", "KBUILD_BUILD_TIMESTAMP=@0"];

/// Each file of the architecture, by its path there.
type Files = Vec<(PathBuf, Vec<u8>)>;

fn read_files(top: &Path, folder: &Path, files: &mut Files) -> Result<()> {
    let mut paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        if path.is_dir() {
            read_files(top, &path, files)?;
        } else {
            files.push((path.strip_prefix(top)?.to_owned(), fs::read(&path)?));
        }
    }
    Ok(())
}

fn architecture() -> Result<Files> {
    let (top, mut files) = (crate::workspace().join("linux-arch"), Vec::new());
    read_files(&top, &top, &mut files).map(|()| files)
}

fn source() -> Result<PathBuf> {
    let package = format!("linux-source-{LINUX_SERIES}");
    cache::entry(&package.replace('.', "-"), |folder| {
        eprintln!("setup: fetching the source of Linux {LINUX_SERIES}");
        let (apt, unpacked) = (Apt::open(Arch::X86_64)?, folder.join("package"));
        apt.unpack(&format!("{package}/{BACKPORTS}"), &unpacked)?;
        host_tool("xz", "xz-utils")?;
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--no-same-owner", "--strip-components=1", "--file"]);
        tool::run(tar.arg(unpacked.join(format!("usr/src/{package}.tar.xz"))).current_dir(folder))?;
        Ok(fs::remove_dir_all(unpacked)?)
    })
}

/// The tree, configured for one container and kept from other runs.
struct Tree {
    arch: Arch,
    source: PathBuf,
    objects: PathBuf,
    _lock: fs::File,
}

impl Tree {
    fn configure(arch: Arch, files: &Files, config: &[Cited<Setting>]) -> Result<Self> {
        ["make", "flex", "bison", "bc"]
            .iter()
            .try_for_each(|name| host_tool(name, name).map(drop))?;
        [Some(arch), Arch::host()]
            .into_iter()
            .flatten()
            .try_for_each(|it| c_compiler(it).map(drop))?;
        let source = source()?;
        let (folder, objects) =
            (source.join("arch/mortise"), source.join(format!("objects-{arch}")));
        let tree = Self { arch, _lock: cache::lock(&folder)?, source, objects };
        // Make goes by times, so a file that is the same is left alone.
        for (path, contents) in files.iter().map(|(path, contents)| (folder.join(path), contents)) {
            if fs::read(&path).ok().as_ref() != Some(contents) {
                fs::create_dir_all(path.with_file_name(""))
                    .and_then(|()| fs::write(path, contents))?;
            }
        }
        let line = |Setting { symbol, value }: &Setting| format!("CONFIG_{symbol}={value}\n");
        let is_overridden = |base: &str| {
            config.iter().any(|it| base.starts_with(&format!("CONFIG_{}=", it.value.symbol)))
        };
        let base = fs::read_to_string(folder.join("configs/base.config"))?;
        let mut text: String =
            base.split_inclusive('\n').filter(|base| !is_overridden(base)).collect();
        text.extend(config.iter().map(|setting| line(&setting.value)));
        fs::create_dir_all(&tree.objects)?;
        fs::write(tree.objects.join(".config"), text)?;
        tree.make("olddefconfig")?;

        let result = fs::read_to_string(tree.objects.join(".config"))?;
        for setting in config {
            let prefix = format!("CONFIG_{}=", setting.value.symbol);
            let value = result.lines().find_map(|line| line.strip_prefix(&prefix));
            let is_met =
                value.unwrap_or("n").trim_matches('"') == setting.value.value.trim_matches('"');
            if value.is_none()
                && !result.contains(&format!("# CONFIG_{} is not", setting.value.symbol))
            {
                tree.check_known(setting)?;
            }
            if !is_met {
                let Setting { symbol, value: wanted } = &setting.value;
                return Err(setting.refuse(
                    format!("Kconfig makes `{symbol}` {}, not {wanted}", value.unwrap_or("n")),
                    "list the symbols that it depends on too, as Linux's Kconfig files give them",
                ));
            }
        }
        Ok(tree)
    }

    fn check_known(&self, setting: &Cited<Setting>) -> Result<()> {
        let mut grep = Command::new("grep");
        grep.args(["-rhE", "--include=Kconfig*", r"^\s*(menu)?config\s", "."])
            .current_dir(&self.source);
        let (listing, wanted) = (tool::output(&mut grep)?, setting.value.symbol.as_str());
        let symbols = listing.lines().filter_map(|line| line.split_whitespace().nth(1));
        let nearest =
            symbols.min_by_key(|symbol| strsim::levenshtein(symbol, &wanted.to_uppercase()));
        match nearest.context("Linux's source has no Kconfig")? {
            nearest if nearest == wanted => Ok(()),
            nearest => Err(setting.refuse(
                format!("Linux {LINUX_SERIES} has no Kconfig symbol `{wanted}`"),
                format!("did you mean `{nearest}`?"),
            )),
        }
    }

    fn make(&self, target: &str) -> Result<()> {
        let mut make = Command::new("make");
        make.current_dir(&self.source).env_clear().envs(env::var_os("PATH").map(|it| ("PATH", it)));
        make.args(["--silent", "ARCH=mortise"]).env("KBUILD_OUTPUT", &self.objects).args(ANONYMOUS);
        make.arg(format!("--jobs={}", thread::available_parallelism()?));
        tool::run(make.arg(format!("CROSS_COMPILE={}-linux-gnu-", self.arch)).arg(target))
    }
}

fn entry_name(arch: Arch, files: &Files, config: &[Cited<Setting>]) -> String {
    let settings: Vec<_> = config.iter().map(|setting| &setting.value).collect();
    format!("container-{}", cache::key((arch, LINUX_SERIES, files, settings)))
}

/// Refuses a symbol that Linux lacks, or that Kconfig does not give the value asked for.
pub fn check(arch: Arch, config: &[Cited<Setting>]) -> Result<()> {
    let files = architecture()?;
    if cache::path(&entry_name(arch, &files, config))?.exists() {
        return Ok(());
    }
    Tree::configure(arch, &files, config).map(drop)
}

/// One relocatable object, to be linked with the container's crate.
pub fn object(arch: Arch, config: &[Cited<Setting>]) -> Result<PathBuf> {
    let files = architecture()?;
    let entry = cache::entry(&entry_name(arch, &files, config), |folder| {
        let tree = Tree::configure(arch, &files, config)?;
        let symbols: Vec<_> = config.iter().map(|it| it.value.symbol.as_str()).collect();
        eprintln!("setup: building Linux for {arch} with {}", symbols.join(", "));
        tree.make("container")?;
        Ok(fs::rename(tree.objects.join(OBJECT), folder.join(OBJECT))?)
    })?;
    Ok(entry.join(OBJECT))
}
