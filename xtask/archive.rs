// The archive of the sources. The build script and the tool both include this file.

/// The folder in the archive that holds the rest.
const ARCHIVE_ROOT: &str = concat!("mortise-", env!("CARGO_PKG_VERSION"));

/// What goes in, from the top of the repository.
const ARCHIVED: &str = ".cargo Cargo.lock Cargo.toml LICENSE README.md rust-toolchain.toml \
    rustfmt.toml boards crates docs drivers examples kernel linux-arch services tas tests xtask";

/// The command that packs the sources in `root`. The same sources always give the same bytes.
fn archive_command(root: &Path, archive: &Path) -> Command {
    let mut tar = Command::new("tar");
    tar.current_dir(root).args(["--create", "--gzip", "--sort=name", "--exclude=target"]);
    tar.args(["--mtime=2000-01-01Z", "--owner=0", "--group=0", "--numeric-owner", "--mode=go=rX"]);
    tar.arg(format!("--transform=s,^,{ARCHIVE_ROOT}/,S")).arg("--file").arg(archive);
    tar.args(ARCHIVED.split_whitespace());
    tar
}
