//! The tool as `cargo install` leaves it, with the sources that it came from gone.

use crate::{Set, Suite, xtask::Xtask};
use anyhow::{Result, ensure};
use mortise::tool;
use std::{fs, path::Path, process::Command};
use tempfile::TempDir;

pub fn add(suite: &mut Suite) {
    suite.add(Set::Full, "from_a_package", || {
        works(|sources, install| {
            install.arg("--path").arg(sources.join("xtask"));
            Ok(())
        })
    });
    suite.add(Set::Full, "from_git", || {
        works(|sources, install| {
            let git =
                "git init -q && git add -A && git -c user.name=test -c user.email= commit -qm.";
            tool::run(Command::new("sh").args(["-c", git]).current_dir(sources))?;
            install.arg("--git").arg(format!("file://{}", sources.display())).arg("mortise");
            Ok(())
        })
    });
    suite.add(Set::Default, "new_leaves_a_folder_in_use_alone", || {
        let folder = TempDir::new()?;
        fs::write(folder.path().join("README.md"), "mine")?;
        Xtask::new("new").args([folder.path()]).finish()?.exits(125)?.logs("is not empty")?;
        ensure!(fs::read_dir(folder.path())?.count() == 1, "something was written");
        Ok(())
    });
}

/// Installs from the unpacked package, as `choose` says, and follows the README of a new project.
fn works(choose: fn(&Path, &mut Command) -> Result<()>) -> Result<()> {
    let (sources, home) = (TempDir::new()?, TempDir::with_prefix("my work ")?);
    let package = Xtask::new("package").finish()?.exits(0)?.text();
    let mut tar = Command::new("tar");
    tool::run(tar.args(["--strip-components=1", "-xf", package.trim_end()]).current_dir(&sources))?;
    let mut install = tool::cargo("install");
    install.args(["--locked", "--config=profile.release.opt-level=0", "--root"]).arg(home.path());
    install.arg("--target-dir").arg(mortise::workspace().join("target/tests/installed"));
    choose(sources.path(), &mut install)?;
    tool::run(&mut install)?;
    sources.close()?;

    let project = home.path().join("demo");
    let mortise = |folder: &Path, words: &[&str]| {
        tool::output(Command::new(home.path().join("bin/mortise")).args(words).current_dir(folder))
    };
    mortise(home.path(), &["new", "demo"])?;
    let tests = tool::output(tool::cargo("test").current_dir(&project))?;
    ensure!(tests.contains("2 passed"), "the example's tests did not run:\n{tests}");
    mortise(&project, &["lint"])?;
    for placement in ["process", "domain", "kernel"] {
        let place = format!("--place=tally={placement}");
        let script = "svcctl list | grep ^tally; svcctl log tally; svcctl ping tally 1";
        let text = mortise(&project, &["run", "--timeout=300", &place, "--", "sh", "-ec", script])?;
        let is_running = text.starts_with(&format!("tally {placement} 1 up"));
        ensure!(is_running && text.contains("counting from 0"), "as {placement}:\n{text}");
    }
    Ok(())
}
