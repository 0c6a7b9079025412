//! Adds a [`Root`] to a folder of the host that is to become a file system.

use super::{Content, Root};
use anyhow::{Context, Result, bail, ensure};
use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

/// As on Linux.
const MAX_LINKS: usize = 40;

impl Root {
    /// Does to `tree` what init would do to a root on a drive.
    ///
    /// Files that are replaced move to `attic`. Fakeroot knows owners by inode, so a new file must
    /// not get an old one's.
    pub fn add_to(&self, tree: &Path, attic: &Path) -> Result<()> {
        let mut made = Vec::new();
        for (index, (path, node)) in self.nodes.iter().enumerate() {
            let mut add = || -> Result<()> {
                if node.content == Content::Directory && follow(tree, path)?.is_dir() {
                    return Ok(());
                }
                let parent = follow(tree, path.parent().unwrap_or(path))?;
                let place = parent.join(path.file_name().unwrap_or_default());
                if let Ok(old) = place.symlink_metadata() {
                    ensure!(!old.is_dir(), "it is a directory in the guest");
                    ensure!(
                        node.content != Content::Directory,
                        "it is not a directory in the guest"
                    );
                    fs::rename(&place, attic.join(index.to_string()))?;
                }
                match &node.content {
                    Content::Directory => fs::create_dir(&place)?,
                    Content::File(bytes) => fs::write(&place, bytes)?,
                    Content::Symlink(target) => return Ok(symlink(target, &place)?),
                }
                made.push((place, node));
                Ok(())
            };
            add().with_context(|| format!("cannot add /{} to the root", path.display()))?;
        }
        // A directory's mode may forbid what was done above, and adding to it changes its time.
        for (place, node) in made.iter().rev() {
            let age = Duration::from_secs(node.modified.try_into().unwrap_or(0));
            File::open(place)?.set_modified(SystemTime::UNIX_EPOCH + age)?;
            fs::set_permissions(place, Permissions::from_mode(node.mode.into()))?;
        }
        Ok(())
    }
}

/// Where `path` leads for a guest whose root is `tree`. No link leads out of that.
fn follow(tree: &Path, path: &Path) -> Result<PathBuf> {
    let (mut reached, mut left, mut links) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut steps = left.components();
        let Some(step) = steps.next() else { return Ok(tree.join(reached)) };
        let mut rest = steps.as_path().to_owned();
        match step {
            Component::RootDir => reached.clear(),
            Component::ParentDir => drop(reached.pop()),
            Component::Normal(name) => match fs::read_link(tree.join(&reached).join(name)) {
                Ok(_) if links == MAX_LINKS => bail!("its links form a loop"),
                Ok(target) => (rest, links) = (target.join(rest), links + 1),
                Err(_) => reached.push(name),
            },
            Component::CurDir | Component::Prefix(_) => {}
        }
        left = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_in_the_tree_are_followed_as_the_guest_would() {
        let [tree, attic, outside] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let inside = tree.path().join(outside.path().strip_prefix("/").unwrap());
        fs::create_dir_all(&inside).unwrap();
        symlink(outside.path(), tree.path().join("absolute")).unwrap();
        symlink("../../../absolute", tree.path().join("upward")).unwrap();
        symlink(outside.path().join("file"), inside.join("replaced")).unwrap();
        symlink("loop", tree.path().join("loop")).unwrap();

        let mut root = Root::default();
        root.write("upward/replaced", 0o640, "new").unwrap();
        root.add_to(tree.path(), attic.path()).unwrap();
        assert_eq!(fs::read(inside.join("replaced")).unwrap(), b"new");
        assert_eq!(
            inside.join("replaced").symlink_metadata().unwrap().permissions().mode(),
            0o100640
        );
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
        assert!(follow(tree.path(), Path::new("loop/file")).is_err());
    }
}
