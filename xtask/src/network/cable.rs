//! A cable between two runs: a Unix socket, which the first to come makes and the second joins.

use anyhow::{Context, Result, ensure};
use std::{
    fs::{self, File},
    io::ErrorKind,
    os::{
        fd::OwnedFd,
        unix::{
            fs::FileTypeExt,
            net::{UnixListener, UnixStream},
        },
    },
    path::{self, Path, PathBuf},
};

/// One end of a cable.
pub enum End {
    /// It listens, and takes the next run to come whenever it has no partner.
    First(OwnedFd, Name),
    Second(OwnedFd),
}

/// The socket's name, which goes when this does.
pub struct Name(PathBuf);

impl Drop for Name {
    fn drop(&mut self) {
        // The next run clears up a name that stays.
        let _ = fs::remove_file(&self.0);
    }
}

pub fn plug(path: &Path) -> Result<End> {
    // Two runs may start at the same moment, and only one is to be the first.
    let folder =
        File::open(path::absolute(path)?.with_file_name("")).context("cannot open its folder")?;
    folder.lock()?;
    match UnixStream::connect(path) {
        Ok(stream) => return Ok(End::Second(stream.into())),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
            ensure!(
                path.symlink_metadata()?.file_type().is_socket(),
                "it exists, and is not a socket"
            );
            fs::remove_file(path)?;
        }
        Err(error) => return Err(error.into()),
    }
    Ok(End::First(UnixListener::bind(path)?.into(), Name(path.to_owned())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_run_joins_the_first_and_a_dead_runs_name_is_taken_over() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("cable");
        drop(UnixListener::bind(&path).unwrap());
        let first = plug(&path).unwrap();
        assert!(matches!((&first, plug(&path).unwrap()), (End::First(..), End::Second(_))));
        drop(first);
        assert!(!path.exists());
    }

    #[test]
    fn a_file_in_the_way_is_refused_and_kept() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(plug(file.path()).is_err());
        assert!(file.path().exists());
    }
}
