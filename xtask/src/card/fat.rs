//! The boot partition, which has no folders.

use anyhow::{Context, Result};
use fatfs::{FatType, FileSystem, FormatVolumeOptions, FsOptions};
use std::{
    fs::File,
    io::{Cursor, Read, Write},
    ops::Range,
    os::unix::fs::FileExt,
};

const PIECE_BYTES: usize = 64 << 10;

/// Fills `place`, which holds zeros.
pub fn write(card: &File, place: Range<u64>, files: &[(String, Vec<u8>)]) -> Result<()> {
    let mut volume = vec![0; (place.end - place.start) as usize];
    let format = FormatVolumeOptions::new().fat_type(FatType::Fat32).bytes_per_cluster(512);
    fatfs::format_volume(Cursor::new(&mut volume[..]), format.volume_label(*b"MORTISE    "))?;
    let system = FileSystem::new(Cursor::new(&mut volume[..]), FsOptions::new())?;
    for (name, bytes) in files {
        let written =
            system.root_dir().create_file(name).and_then(|mut file| file.write_all(bytes));
        written.with_context(|| format!("cannot add {name}"))?;
    }
    // Counting the free clusters is what has their number recorded.
    system.stats()?;
    system.unmount()?;
    // The card stays sparse.
    let zeros = vec![0; PIECE_BYTES];
    let pieces = volume.chunks(PIECE_BYTES).zip(place.step_by(PIECE_BYTES));
    let mut pieces = pieces.filter(|(piece, _)| **piece != zeros[..]);
    Ok(pieces.try_for_each(|(piece, at)| card.write_all_at(piece, at))?)
}

/// Reads files of the partition at `start`, from a copy, so that nothing marks it as used.
pub fn read<const N: usize>(card: &File, start: u64, names: [&str; N]) -> Result<[Vec<u8>; N]> {
    let mut volume = vec![0; (super::BOOT.end - super::BOOT.start) as usize];
    card.read_exact_at(&mut volume, start).context("it ends within its first partition")?;
    let limit = volume.len() as u64;
    let system = FileSystem::new(Cursor::new(volume), FsOptions::new())?;
    let mut contents = names.map(|_| Vec::new());
    for (name, bytes) in names.iter().zip(&mut contents) {
        let file = system.root_dir().open_file(name);
        let read = file.and_then(|file| file.take(limit).read_to_end(bytes));
        read.with_context(|| format!("cannot read {name}"))?;
    }
    Ok(contents)
}
