//! Gives a boot image that is already built another job. Its code stays as it is.

use crate::{boot::Job, cli::Options, link, network::Network, root};
use anyhow::{Context, Result};
use mortise_image::{
    Board, Header, PAGE_BYTES,
    root::{self as archive, Content, Entry, PREFIX_BYTES},
};
use mortise_init::Description;
use zerocopy::FromBytes;

const FOREIGN: &str = "it is damaged, or another version of Mortise wrote it";

pub fn with_job(image: &[u8], job: &Job, options: &Options) -> Result<(Vec<u8>, Network)> {
    let (kernel, board, files) = split(image).context(FOREIGN)?;
    let mut entries = entries(files).context(FOREIGN)?;
    let path = &Description::PATH.to_bytes()[1..];
    let entry = entries.iter_mut().find(|entry| entry.path == path).context(FOREIGN)?;
    let description = match entry.content {
        Content::File(bytes) => Description::decode(bytes).ok(),
        _ => None,
    };
    let mut description = root::with_job(description.context(FOREIGN)?, job)?;
    let network = Network::new(&description.interfaces, options)?;
    description.interfaces = network.interfaces();
    let description = description.encode().map_err(anyhow::Error::msg)?;
    entry.content = Content::File(&description);

    let payload = archive::encode(entries).and_then(|files| board.payload(&files, job.log_port()));
    let mut image = [kernel, &payload.map_err(anyhow::Error::msg)?].concat();
    link::state_arm_size(&mut image);
    Ok((image, network))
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
