//! What the builder encodes, the kernel and `fs` decode.

use mortise_image::root::{self, Content, Entry};
use mortise_image::symbols::{self, Symbol};
use mortise_image::{Board, Grants, Header, PAGE_BYTES, Service};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerocopy::FromBytes;

#[test]
fn a_payload_holds_its_board_and_a_page_aligned_root() {
    let service = Service {
        name: "fs",
        unit: 1,
        calls: vec![0],
        grants: Grants::ROOT,
        restartable: false,
        is_application: false,
    };
    let board = Board {
        name: "sample",
        units: Vec::new(),
        services: vec![service],
        mechanisms: Default::default(),
        hardening: Default::default(),
        power_mw: [7; 8],
    };
    let payload = board.payload(b"archive", 1).unwrap();
    let (header, rest) = Header::read_from_prefix(&payload).unwrap();
    assert_eq!((header.magic, header.log_port), (Header::MAGIC, 1));
    assert_eq!((header.root_offset, header.total_bytes, payload.len()), (4096, 8192, 8192));
    assert_eq!(Board::decode(&rest[..header.board_bytes as usize]), Ok(board));
    assert!(payload[4096..].starts_with(b"archive"));
}

#[test]
fn an_address_names_the_function_that_contains_it() {
    let symbol = |address, name| Symbol { address, bytes: 16, service: None, name };
    let table = symbols::encode([symbol(0x100, "first"), symbol(0x120, "second")]).unwrap();
    let found = [0xff, 0x100, 0x10f, 0x110, 0x12f]
        .map(|at| symbols::find(&table, at).map(|symbol| symbol.name));
    assert_eq!(found, [None, Some("first"), Some("first"), None, Some("second")]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn files_come_out_of_an_archive_whole(files in prop::collection::vec((any::<Vec<u8>>(), 0..9000usize, any::<u8>()), 0..90)) {
        let files: Vec<_> = files.into_iter().map(|(path, length, byte)| (path, vec![byte; length])).collect();
        let entries = files.iter().map(|(path, data)| Entry { path, mode: 0o644, modified: 1, content: Content::File(&data[..]) });
        let archive = root::encode(entries).unwrap();
        let (prefix, rest) = archive.split_first_chunk().unwrap();
        let index = &rest[..u64::from_le_bytes(*prefix) as usize];
        let pages = &archive[root::index_pages(index.len()) * PAGE_BYTES..];
        let found = root::entries(index).map(|entry| match entry.unwrap() {
            Entry { path, content: Content::File(extent), .. } => {
                (path.to_vec(), pages[extent.page as usize * PAGE_BYTES..][..extent.bytes as usize].to_vec())
            }
            other => panic!("{other:?} is not a file"),
        });
        prop_assert_eq!(found.collect::<Vec<_>>(), files);
    }

    #[test]
    fn a_damaged_index_ends_at_its_first_error(index: Vec<u8>) {
        prop_assert!(root::entries(&index).skip_while(Result::is_ok).count() <= 1);
    }
}
