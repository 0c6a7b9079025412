//! A user's own system: a folder with a `mortise.toml`, and services beside it.
//!
//! Its crates name Mortise's by version. On the host a patch finds those through the link
//! `.mortise`; in a unit, the image builder's own patch does.

use crate::sources;
use anyhow::{Context, Result, ensure};
use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

const MANIFEST: &str = "mortise.toml";
const LINK: &str = ".mortise";

/// Each file of a new project, and its name in `template`, where no tool must take it for its own.
macro_rules! files {
    ($($name:literal $(from $template:literal)?,)*) => {
        [$(($name, files!(@text $($template)? $name))),*]
    };
    (@text $template:literal $($name:literal)?) => { include_str!(concat!("template/", $template)) };
}

const FILES: [(&str, &str); 8] = files! {
    ".gitignore" from "gitignore",
    "Cargo.toml" from "Cargo.toml.in",
    "README.md",
    "mortise.toml",
    "rustfmt.toml" from "rustfmt.toml.in",
    "tally/Cargo.toml" from "tally/Cargo.toml.in",
    "tally/src/lib.rs",
    "tally/tests/tally.rs",
};

/// A project's folder.
pub struct Project(PathBuf);

impl Project {
    /// The project that the working directory is in.
    pub fn find() -> Option<Project> {
        let here = env::current_dir().ok()?;
        here.ancestors().find(|folder| folder.join(MANIFEST).is_file()).map(|it| Project(it.into()))
    }

    /// Makes one in `folder`, which must be empty or not yet there.
    pub fn create(folder: &Path) -> Result<()> {
        let cannot = || format!("cannot make a project in {}", folder.display());
        fs::create_dir_all(folder).with_context(cannot)?;
        ensure!(
            fs::read_dir(folder).with_context(cannot)?.next().is_none(),
            "{} is not empty\n  fix: name a new folder",
            folder.display()
        );
        for (name, text) in FILES {
            let file = folder.join(name);
            fs::create_dir_all(file.with_file_name("")).with_context(cannot)?;
            fs::write(file, text).with_context(cannot)?;
        }
        Project(folder.into()).link()?;
        eprintln!(
            "Made {}. In it, try `cargo test` and `{} run`.",
            folder.display(),
            sources::COMMAND
        );
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// Points the link at the sources that this tool builds from.
    pub fn link(&self) -> Result<()> {
        let (link, target) = (self.0.join(LINK), crate::workspace());
        if fs::read_link(&link).is_ok_and(|old| old == target) {
            return Ok(());
        }
        ensure!(
            link.is_symlink() || !link.exists(),
            "{} is not a link\n  fix: move it away, since that name is the tool's",
            link.display()
        );
        // By a rename, so that a run beside this one always finds a link.
        let new = tempfile::Builder::new().make_in(&self.0, |path| symlink(target, path));
        let kept = new.and_then(|new| Ok(new.persist(&link)?));
        kept.with_context(|| format!("cannot make the link {}", link.display()))
    }
}

/// What `--board` is unless it is given.
pub fn default_board() -> String {
    let own = Project::find().map(|project| project.0.join(MANIFEST).display().to_string());
    own.unwrap_or_else(|| "qemu-x86_64".to_owned())
}
