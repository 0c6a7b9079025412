//! Scripts, ELF files and the first stack.

use super::elf::MACHINE;
use super::script::{HEAD_BYTES, Line};
use super::*;
use goblin::elf64::program_header::{PF_R, PF_W, PF_X, PT_INTERP, PT_LOAD};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const FILE_BYTES: usize = 0x2100;
/// Where the sample's second program header starts.
const DATA: usize = 64 + 56;

fn put(file: &mut [u8], offset: usize, bytes: usize, value: u64) {
    file[offset..][..bytes].copy_from_slice(&value.to_le_bytes()[..bytes]);
}

/// A dynamic program with a segment of code, and one of data that ends in zeros.
fn sample() -> [u8; FILE_BYTES] {
    let mut file = [0; FILE_BYTES];
    file[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    let fields = [(16, 2, 2), (18, 2, MACHINE.into()), (24, 8, 0x40_0800), (32, 8, 64)];
    for (offset, bytes, value) in fields.into_iter().chain([(54, 2, 56), (56, 2, 3)]) {
        put(&mut file, offset, bytes, value);
    }
    let kind = |kind: u32, flags: u32| u64::from(flags) << 32 | u64::from(kind);
    let table = [
        [kind(PT_LOAD, PF_R | PF_X), 0, 0x40_0000, 0, 0x1800, 0x1800, PAGE],
        [kind(PT_LOAD, PF_R | PF_W), 0x1800, 0x40_2800, 0, 0x900, 0x3000, PAGE],
        [kind(PT_INTERP, PF_R), 0x200, 0, 0, 8, 8, 1],
    ];
    for (index, &word) in table.as_flattened().iter().enumerate() {
        put(&mut file, 64 + 8 * index, 8, word);
    }
    file[0x200..0x208].copy_from_slice(b"/lib/ld\0");
    file
}

fn elf(file: &[u8]) -> Result<Elf> {
    Elf::parse(file, file.len() as u64, |offset, into| {
        into.copy_from_slice(&file[offset as usize..][..into.len()]);
        Ok(())
    })
}

fn check_refused_or_safe(file: &[u8]) {
    let elf = match elf(file) {
        Ok(elf) => elf,
        Err(error) => return assert_eq!(error, Error::NOEXEC),
    };
    assert!(elf.extent.end <= Space::END);
    for segment in &elf.segments {
        let (stored, zeroed) = (segment.stored(), segment.zeroed());
        let bounds = [elf.extent.start, stored.start, stored.end, zeroed.end, elf.extent.end];
        assert!(bounds.is_sorted() && bounds.iter().all(|at| at % PAGE == 0));
    }
    let inner = [elf.code().end, elf.data().end].into_iter().chain(elf.tails());
    assert!(inner.max() <= Some(elf.extent.end));
}

#[test]
fn fuzzed_files_are_refused_or_safe_to_map() {
    mortise_testkit::fuzz(&[sample().to_vec()], 2_000_000, check_refused_or_safe);
}

fn head(text: &[u8]) -> [u8; HEAD_BYTES] {
    core::array::from_fn(|index| text.get(index).copied().unwrap_or(0))
}

#[test]
fn a_segment_is_pages_of_the_file_a_tail_and_pages_of_zeros() {
    let elf = elf(&sample()).unwrap();
    let data = &elf.segments[1];
    assert_eq!(
        (data.stored(), data.first_page),
        (PageRange { start: 0x40_2000, end: 0x40_4000 }, 1)
    );
    assert_eq!(data.zeroed(), PageRange { start: 0x40_4000, end: 0x40_6000 });
    assert!(elf.tails().eq([0x40_3100]));
    assert_eq!((elf.entry, elf.headers_address, elf.headers), (0x40_0800, 0x40_0040, 3));
    assert_eq!(elf.interpreter.as_deref(), Some(&b"/lib/ld"[..]));
    assert_eq!((elf.relocatable, elf.stack_permissions), (false, READ_WRITE));
}

#[test]
fn each_flaw_makes_a_file_unfit_to_run() {
    for (flaw, offset, bytes, value) in [
        ("magic", 1, 1, 0),
        ("an object file", 16, 2, 1),
        ("another processor", 18, 2, 40),
        ("headers past the end", 32, 8, u64::MAX),
        ("headers of another size", 54, 2, 32),
        ("no headers", 56, 2, 0),
        ("too many headers", 56, 2, 0xffff),
        ("an offset that is out of step", DATA + 8, 8, 0x1700),
        ("a segment in the kernel", DATA + 16, 8, 0xffff_8000_0000_0800),
        ("more bytes stored than loaded", DATA + 40, 8, 0x8ff),
        ("a size that wraps", DATA + 40, 8, u64::MAX),
        ("an unterminated interpreter", 0x207, 1, 1),
    ] {
        let mut file = sample();
        put(&mut file, offset, bytes, value);
        assert_eq!(elf(&file).err(), Some(Error::NOEXEC), "{flaw}");
    }
    let file = sample();
    assert!((0..0x208).all(|length| elf(&file[..length]).err() == Some(Error::NOEXEC)));
}

#[test]
fn what_linux_lets_pass_is_accepted() {
    for (oddity, offset, bytes, value) in [
        ("a wrong class", 4, 1, 1),
        ("an entry outside the segments", 24, 8, 0x40_1800),
        ("segments out of order", DATA + 16, 8, 0x20_0800),
        ("overlapping segments", DATA + 16, 8, 0x40_0800),
        ("a segment near the top", DATA + 16, 8, 0x7000_0000_0800),
        ("a segment past the end of the file", DATA + 8, 8, 0x10_0800),
        ("an alignment that is no power of two", DATA + 48, 8, 0x3000),
    ] {
        let mut file = sample();
        put(&mut file, offset, bytes, value);
        assert_eq!(elf(&file).map(|elf| elf.alignment), Ok(PAGE), "{oddity}");
    }
}

#[test]
fn a_script_names_an_interpreter_and_at_most_one_argument() {
    for (text, interpreter, argument) in [
        ("#!/bin/sh\necho", "/bin/sh", None),
        ("#!/bin/sh", "/bin/sh", None),
        ("#! \t/bin/awk  -f  -v \t\n", "/bin/awk", Some("-f  -v")),
        ("#!/bin/sh \n", "/bin/sh", None),
        ("#!/bin/sh\r\n", "/bin/sh\r", None),
        ("#!/bin/sh -e\0 -x\n", "/bin/sh", Some("-e")),
    ] {
        let line =
            Line { interpreter: interpreter.as_bytes(), argument: argument.map(str::as_bytes) };
        assert_eq!(script::parse(&head(text.as_bytes())), Ok(Some(line)), "{text:?}");
    }
    assert_eq!(script::parse(&head(b"# !/bin/sh\n")), Ok(None));
    assert_eq!(script::parse(&head(b"#! \t\n/bin/sh")), Err(Error::NOEXEC));
}

#[test]
fn a_long_line_may_lose_its_argument_but_not_its_interpreter() {
    let mut head = [b'x'; HEAD_BYTES];
    head[..2].copy_from_slice(b"#!");
    assert_eq!(script::parse(&head), Err(Error::NOEXEC));
    head[10] = b' ';
    let line = Line { interpreter: &[b'x'; 8], argument: Some(&[b'x'; 244]) };
    assert_eq!(script::parse(&head), Ok(Some(line)));
}

#[test]
fn a_script_takes_the_place_of_the_first_argument() {
    let mut arguments = Arguments::new(&[b"name", b"", b"last"], &[]).unwrap();
    arguments.interpret(&Line { interpreter: b"/sh", argument: Some(b"-e") }, b"./run").unwrap();
    assert_eq!(arguments.command_line(), b"/sh\0-e\0./run\0\0last\0");
    assert_eq!(arguments.words.count, 5);
    assert_eq!(Arguments::new(&[], &[]).unwrap().command_line(), b"\0");
    assert_eq!(Arguments::new(&[&[1; 128 << 10]], &[]).err(), Some(Error::TOOBIG));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 1024,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_refused_or_safe_to_map(
        damage in prop::collection::vec(
            (0..29usize, prop::sample::select(&[0, 0x40_0000, 1 << 47, !0x3fff][..]), 0..0x4000u64),
            1..4,
        ),
    ) {
        let mut file = sample();
        for (word, base, distance) in damage {
            put(&mut file, 8 * word, 8, base + distance);
        }
        check_refused_or_safe(&file);
    }

    #[test]
    fn a_script_line_is_well_formed_whatever_the_file_holds(text in "#![ \t\n\\x00a/]{0,20}a{0,260}") {
        if let Ok(Some(line)) = script::parse(&head(text.as_bytes())) {
            prop_assert!(!line.interpreter.is_empty());
            prop_assert!(line.interpreter.iter().all(|byte| b"a/".contains(byte)));
            prop_assert!(line.argument.unwrap_or_default().iter().all(|byte| b"a/ \t".contains(byte)));
        }
    }

    #[test]
    fn a_program_finds_on_its_stack_what_it_was_given(
        words in prop::collection::vec("[a-z ]{0,9}", 1..5),
        environment in prop::collection::vec("[A-Z=]{0,9}", 0..5),
    ) {
        let lists = [&words, &environment];
        let [words, environment] =
            lists.map(|list| Vec::collect(list.iter().map(|text| text.as_bytes())).unwrap());
        let arguments = Arguments::new(&words, &environment).unwrap();
        let built = stack::build(Space::END, &arguments, b"./run", &[7; 16], &[(6, PAGE)]).unwrap();
        let (stack, pointer) = (&built.bytes, built.pointer);
        prop_assert_eq!(pointer + stack.len() as u64, Space::END);
        prop_assert!(pointer.is_multiple_of(16));
        prop_assert!(stack.len() as u64 <= stack::most_bytes(&arguments, b"./run"));

        let at = |address: u64| &stack[(address - pointer) as usize..];
        let string = |address| at(address).split(|&byte| byte == 0).next().unwrap();
        let mut table = stack.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        prop_assert_eq!(table.next(), Some(words.len() as u64));
        for list in [&words, &environment] {
            let found = table.by_ref().take_while(|&address| address != 0).map(string);
            prop_assert!(found.eq(list.iter().copied()));
        }
        let vector = [(); 5].map(|()| (table.next().unwrap(), table.next().unwrap()));
        prop_assert_eq!(vector.map(|(key, _)| key), [6, 25, 15, 31, 0]);
        prop_assert_eq!(&stack[built.auxiliary.clone()][..8], 6u64.to_ne_bytes());
        prop_assert_eq!(built.auxiliary.len(), 5 * 16);
        let strings = |range: &Range<u64>| &at(range.start)[..(range.end - range.start) as usize];
        prop_assert_eq!(strings(&built.arguments), &arguments.words.bytes[..]);
        prop_assert_eq!(strings(&built.environment), &arguments.environment.bytes[..]);
        prop_assert_eq!(&at(vector[1].1)[..16], [7; 16]);
        prop_assert_eq!(string(vector[2].1), crate::arch::MACHINE.as_bytes());
        prop_assert_eq!(string(vector[3].1), b"./run");
    }
}
