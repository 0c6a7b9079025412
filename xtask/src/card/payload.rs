//! Gives a boot image that is already built another job. Its code stays as it is.

use crate::root::commands::{in_place_of, today};
use crate::{boot::Job, cli::Options, link, network::Network};
use anyhow::{Context, Result, bail, ensure};
use mortise_image::{
    Board, Header, PAGE_BYTES,
    root::{self as archive, Content, Entry, PREFIX_BYTES},
};
use mortise_init::{Command, Description, Mode};
use zerocopy::FromBytes;

const FOREIGN: &str = "it is damaged, or a later version of Mortise wrote it";

pub fn with_job(image: &[u8], job: &Job, options: &Options) -> Result<(Vec<u8>, Network)> {
    let (kernel, board, files) = split(image).context(FOREIGN)?;
    let mut entries = entries(files).context(FOREIGN)?;
    let path = &Description::PATH.to_bytes()[1..];
    let entry = entries.iter_mut().find(|entry| entry.path == path).context(FOREIGN)?;
    let Content::File(old) = entry.content else { bail!(FOREIGN) };
    let (description, network) = match old.first() {
        Some(0) => describe(old, job, options)?,
        _ => describe_in_format_1(old, job, options, today())?,
    };
    entry.content = Content::File(&description);

    let payload = archive::encode(entries).and_then(|files| board.payload(&files, job.log_port()));
    let mut image = [kernel, &payload.map_err(anyhow::Error::msg)?].concat();
    link::state_arm_size(&mut image);
    Ok((image, network))
}

fn describe(old: &[u8], job: &Job, options: &Options) -> Result<(Vec<u8>, Network)> {
    let old = Description::decode(old).ok().context(FOREIGN)?;
    let (command, network) =
        (in_place_of(&old.command, job)?, Network::new(&old.interfaces, options)?);
    let (mode, interfaces) = (job.mode, network.interfaces());
    let new = Description { command, mode, interfaces, earliest_date: today(), ..old };
    Ok((new.encode().map_err(anyhow::Error::msg)?, network))
}

/// Format 1 starts with the command and the mode, and ends with no modules and the date. What lies
/// between stays as it is.
fn describe_in_format_1(
    old: &[u8],
    job: &Job,
    options: &Options,
    date: u64,
) -> Result<(Vec<u8>, Network)> {
    let network = Network::new(&[], options)?;
    ensure!(network.interfaces().is_empty(), "it has no network driver; write a new card");
    let ((command, _), rest) =
        postcard::take_from_bytes::<(Command, Mode)>(old).ok().context(FOREIGN)?;
    // Every byte of a number but its last has the top bit set.
    let modules = rest.iter().enumerate().rev().skip(1).find(|(_, byte)| **byte < 0x80);
    let (modules, _) = modules.context(FOREIGN)?;
    let start = postcard::to_allocvec(&(in_place_of(&command, job)?, job.mode));
    let new =
        start.and_then(|start| postcard::to_extend(&date, [&start, &rest[..=modules]].concat()));
    Ok((new.map_err(anyhow::Error::msg)?, network))
}

/// The kernel, the board and the root archive.
fn split(image: &[u8]) -> Option<(&[u8], Board<'_>, &[u8])> {
    (PAGE_BYTES..image.len()).step_by(PAGE_BYTES).find_map(|start| {
        let (kernel, payload) = image.split_at(start);
        let (header, rest) = Header::read_from_prefix(payload).ok()?;
        let is_header = header.magic == Header::MAGIC && header.total_bytes == payload.len() as u64;
        let board = rest.get(..header.board_bytes as usize).filter(|_| is_header)?;
        Some((kernel, Board::decode(board).ok()?, payload.get(header.root_offset as usize..)?))
    })
}

fn entries<'a>(bytes: &'a [u8]) -> Option<Vec<Entry<'a, &'a [u8]>>> {
    let (length, rest) = bytes.split_first_chunk::<PREFIX_BYTES>()?;
    let index = rest.get(..u64::from_le_bytes(*length) as usize)?;
    let files = bytes.get(archive::index_pages(index.len()) * PAGE_BYTES..)?;
    let with_contents = |Entry { path, mode, modified, content }: Entry<'a>| {
        let content = match content {
            Content::Directory => Content::Directory,
            Content::Symlink(target) => Content::Symlink(target),
            Content::File(extent) => {
                let start = (extent.page as usize).checked_mul(PAGE_BYTES)?;
                Content::File(files.get(start..)?.get(..extent.bytes as usize)?)
            }
        };
        Some(Entry { path, mode, modified, content })
    };
    archive::entries(index).map(|entry| with_contents(entry.ok()?)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::Task;
    use clap::Parser;

    #[test]
    fn a_card_of_format_1_takes_a_job_and_keeps_its_path_and_its_partitions() {
        // No programs, two partitions, three switches, no interfaces and no modules.
        let middle = &b"\0\x01\x0e/dev/mmcblk0p2\x01\x0e/dev/mmcblk0p3\0\0\x01\0\0"[..];
        let old = [b"\x06sh\0-l\0\x08PATH=/a\0\x02", middle, b"\x80\xa3\xbb\xca\x06"].concat();
        let edit = |arguments: &[&str]| {
            let task = Task::parse_from([&["xtask", "check"], arguments].concat());
            let Task::Check { options } = task else { unreachable!() };
            let job = Job { command: &["ls".into()], mode: Mode::Standalone, term: None };
            describe_in_format_1(&old, &job, &options, 300).map(|(new, _)| new)
        };
        let new = [b"\x03ls\0\x13PATH=/a\0HOME=/root\0\x02", middle, b"\xac\x02"].concat();
        assert_eq!(edit(&[]).unwrap(), new);
        assert!(edit(&["--nic=eth0=user"]).is_err());
    }
}
