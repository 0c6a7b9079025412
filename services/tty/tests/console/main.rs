//! The console, through its interface and a mock port.

#![allow(clippy::disallowed_types, clippy::disallowed_methods)]

mod pseudo;
mod rig;

use core::time::Duration;
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{FIONREAD, TCFLSH, TCSBRK, TCXONC, TIOCOUTQ};
use mortise_interfaces::processes::Pid;
use mortise_interfaces::terminal::{Event, Modes, Session, Terminal};
use mortise_service::{Error, Readiness};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rig::{Rig, SESSION, eventually};

fn cooked(_: &mut Modes) {}

fn raw(modes: &mut Modes) {
    (modes.input, modes.output, modes.local) = (0, 0, 0);
}

fn event(signal: u32, group: Pid) -> Event {
    Event { signal: signal as u8, group }
}

/// What is done to the default modes, what is typed, what is then read, and what the screen shows.
type Edit = (fn(&mut Modes), &'static [u8], &'static [u8], &'static [u8]);

const EDITS: &[Edit] = &[
    (cooked, b"ab\x7fc\r", b"ac\n", b"ab\x08 \x08c\r\n"),
    (cooked, b"\x7f\x15\x17a\r", b"a\n", b"a\r\n"),
    (cooked, b"ab\x15c\r", b"c\n", b"ab\x08 \x08\x08 \x08c\r\n"),
    (cooked, b"a b. \x17\r", b"a \n", b"a b. \x08 \x08\x08 \x08\x08 \x08\r\n"),
    (cooked, b"\x01\x7f\r", b"\n", b"^A\x08 \x08\x08 \x08\r\n"),
    (cooked, b"abcde\t\x7f\r", b"abcde\n", b"abcde\t\x08\x08\x08\r\n"),
    (cooked, b"\x16\x03\x16\r\r", b"\x03\r\n", b"^\x08^C^\x08^M\r\n"),
    (cooked, b"ab\x12\r", b"ab\n", b"ab^R\r\nab\r\n"),
    (cooked, b"ab\x04", b"ab", b"ab"),
    (|modes| modes.input |= IUTF8, b"a\xc3\xa9\x7f\r", b"a\n", b"a\xc3\xa9\x08 \x08\r\n"),
    (|modes| modes.input |= IGNCR | ISTRIP, b"\xe1\r\n", b"a\n", b"a\r\n"),
    (|modes| modes.local &= !ECHO, b"ab\x7f\r", b"a\n", b""),
    (|modes| modes.local ^= ECHO | ECHONL, b"ab\r", b"ab\n", b"\r\n"),
    (|modes| modes.local &= !ECHOE, b"ab\x7f\r", b"a\n", b"ab^?\r\n"),
    (|modes| modes.local &= !ECHOKE, b"ab\x15c\r", b"c\n", b"ab^U\r\nc\r\n"),
    (|modes| modes.local |= ECHOPRT, b"abc\x7f\x7fd\r", b"ad\n", b"abc\\cb/d\r\n"),
    (|modes| modes.local &= !ICANON, b"a\x7f\r\n", b"a\x7f\n\n", b"a^?\r\n^J"),
    (|modes| modes.characters[VEOL as usize] = b';', b"a;b", b"a;", b"a;b"),
];

#[test]
fn lines_are_edited_and_echoed_as_the_modes_say() {
    for (modes, typed, read, shown) in EDITS {
        let rig = Rig::new(modes);
        rig.press(typed);
        assert_eq!(rig.read(99).unwrap(), *read, "{}", typed.escape_ascii());
        assert_eq!(rig.screen(), shown.escape_ascii().to_string());
    }
}

#[test]
fn a_read_never_goes_past_the_end_of_a_line() {
    let rig = Rig::new(cooked);
    rig.press(b"one\r\x04two");
    assert_eq!(rig.control(FIONREAD, 0), Ok(4));
    assert_eq!(rig.read(2).unwrap(), b"on");
    assert_eq!(rig.read(9).unwrap(), b"e\n");
    assert!(rig.is(Readiness::READABLE));
    assert_eq!(rig.read(9).unwrap(), b"");
    assert_eq!(rig.read(9), Err(Error::AGAIN));
    assert!(!rig.is(Readiness::READABLE));
}

#[test]
fn an_overlong_line_is_cut_but_can_still_be_ended() {
    let rig = Rig::new(|modes| modes.local &= !ECHO);
    rig.press(&[b'x'; 5000]);
    rig.press(b"\r");
    assert_eq!(rig.read(9000).unwrap(), [&[b'x'; 4095][..], b"\n"].concat());
}

#[test]
fn what_was_typed_survives_a_change_of_mode() {
    let mut rig = Rig::new(cooked);
    rig.press(b"a\rbc");
    rig.configure(|settings| settings.modes.local ^= ICANON);
    assert_eq!(rig.read(3).unwrap(), b"a\nb");
    rig.configure(|settings| settings.modes.local ^= ICANON);
    assert_eq!(rig.read(3).unwrap(), b"c");
}

#[test]
fn poll_waits_for_the_minimum_but_a_read_does_not() {
    let rig = Rig::new(|modes| {
        raw(modes);
        modes.characters[VMIN as usize] = 3;
    });
    rig.press(b"ab");
    assert!(!rig.is(Readiness::READABLE));
    rig.press(b"c");
    assert!(rig.is(Readiness::READABLE));
    assert_eq!(rig.read(2).unwrap(), b"ab");
    assert_eq!(rig.read(2).unwrap(), b"c");
}

#[test]
fn a_signal_key_drops_the_input_and_names_the_foreground_group_of_its_time() {
    let mut rig = Rig::new(cooked);
    rig.press(b"lost\r");
    rig.press(b"\x03");
    assert_eq!(rig.read(9), Err(Error::AGAIN));
    assert_eq!(rig.screen(), "lost\\r\\n^C");
    assert_eq!(rig.machine.sequence(rig.line.events).readiness(), Readiness::READABLE);
    rig.configure(|settings| settings.session = Some(Session { foreground: Pid(9), ..SESSION }));
    rig.press(b"\x1a\x1c\x1a");
    let expected = [event(SIGINT, Pid(5)), event(SIGTSTP, Pid(9)), event(SIGQUIT, Pid(9))];
    assert_eq!(rig.events(), expected);
    assert_eq!(rig.machine.sequence(rig.line.events).readiness(), Readiness::empty());
}

#[test]
fn only_a_new_window_size_is_signalled() {
    let mut rig = Rig::new(cooked);
    rig.configure(|settings| settings.window.rows = 24);
    assert_eq!(rig.events(), [event(SIGWINCH, SESSION.foreground)]);
    rig.configure(|settings| settings.window.rows = 24);
    assert_eq!(rig.events(), []);
}

#[test]
fn output_is_translated_as_the_modes_say() {
    let rig = Rig::new(|modes| modes.output |= XTABS | ONOCR | OLCUC);
    assert_eq!(rig.write(b"\rab\tc\n"), Ok(6));
    assert_eq!(rig.screen(), "AB      C\\r\\n");
}

#[test]
fn the_stop_key_holds_output_until_the_start_key() {
    let rig = Rig::new(cooked);
    rig.press(b"\x13");
    rig.write(b"held").unwrap();
    assert_eq!(rig.screen(), "");
    rig.press(b"\x11");
    assert_eq!(rig.screen(), "held");
}

#[test]
fn output_that_tcflow_suspends_ignores_the_start_key() {
    let rig = Rig::new(cooked);
    rig.control(TCXONC, TCOOFF).unwrap();
    rig.write(b"held").unwrap();
    rig.press(b"\x11");
    assert_eq!(rig.screen(), "");
    rig.control(TCXONC, TCOON).unwrap();
    assert_eq!(rig.screen(), "held");
}

#[test]
fn a_flush_empties_the_queue_that_it_names() {
    let rig = Rig::new(raw);
    rig.cable(|cable| cable.credit = 0);
    rig.press(b"in");
    rig.write(b"out").unwrap();
    let queued = || (rig.control(FIONREAD, 0).unwrap(), rig.control(TIOCOUTQ, 0).unwrap());
    assert_eq!(rig.control(TCFLSH, 3), Err(Error::INVAL));
    rig.control(TCFLSH, TCIFLUSH).unwrap();
    assert_eq!(queued(), (0, 3));
    rig.control(TCFLSH, TCOFLUSH).unwrap();
    assert_eq!(queued(), (0, 0));
}

#[test]
fn a_drain_waits_for_the_queue_and_then_for_the_port() {
    let rig = Rig::new(raw);
    rig.cable(|cable| (cable.credit, cable.busy) = (0, true));
    rig.write(b"slow").unwrap();
    assert_eq!(rig.control(TCSBRK, 1), Err(Error::AGAIN));
    rig.cable(|cable| cable.credit = 4);
    eventually(|| rig.control(TIOCOUTQ, 0) == Ok(0));
    assert_eq!(rig.control(TCSBRK, 1), Err(Error::AGAIN));
    let seen = rig.machine.sequence(rig.line.token);
    rig.cable(|cable| cable.busy = false);
    eventually(|| {
        rig.machine.advance(Duration::from_millis(1));
        rig.machine.sequence(rig.line.token) != seen
    });
    assert_eq!(rig.control(TCSBRK, 1), Ok(0));
}

#[test]
fn raw_input_waits_in_the_port_until_there_are_modes_and_room_for_it() {
    let typed: Vec<u8> = (0..=255).cycle().take(20_000).collect();
    let rig = Rig::typed_ahead(&typed, raw);
    eventually(|| rig.control(FIONREAD, 0) == Ok(4096));
    assert_eq!(rig.cable(|cable| cable.typed.len()), typed.len() - 4096);
    let mut read = Vec::new();
    while read.len() < typed.len() {
        eventually(|| rig.is(Readiness::READABLE));
        read.extend(rig.read(3000).unwrap());
    }
    assert_eq!(read, typed);
    assert_eq!((rig.screen(), rig.events()), (String::new(), vec![]));
}

#[test]
fn raw_output_reaches_a_slow_port_whole() {
    let (rig, bytes) = (Rig::new(raw), (0..=255).cycle().take(20_000).collect::<Vec<u8>>());
    rig.cable(|cable| cable.credit = 0);
    let (mut rest, mut refusals) = (&bytes[..], 0);
    while !rest.is_empty() {
        match rig.write(rest) {
            Ok(count) => rest = &rest[count..],
            Err(error) => {
                assert_eq!(error, Error::AGAIN);
                refusals += 1;
                rig.cable(|cable| cable.credit += 1500);
                eventually(|| rig.is(Readiness::WRITABLE));
            }
        }
    }
    assert!(refusals > 0);
    rig.cable(|cable| cable.credit = usize::MAX);
    eventually(|| rig.control(TIOCOUTQ, 0) == Ok(0));
    assert_eq!(rig.cable(|cable| cable.shown.clone()), bytes);
}

#[test]
fn the_console_has_one_client() {
    let rig = Rig::new(cooked);
    assert_eq!(rig.tty.open_console(&rig.cx, rig.settings), Err(Error::BUSY));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_modes_and_no_typing_keep_the_console_from_working_afterwards(
        rounds in prop::collection::vec(
            (any::<[u32; 3]>(), prop::collection::vec(prop_oneof![0..32u8, Just(0x7f), any::<u8>()], 0..300)),
            1..8,
        ),
    ) {
        let mut rig = Rig::new(cooked);
        for ([input, output, local], typed) in rounds {
            rig.configure(|settings| settings.modes = Modes { input, output, local, ..settings.modes });
            rig.press(&typed);
        }
        rig.configure(|settings| settings.modes = Modes::default());
        rig.control(TCFLSH, TCIOFLUSH).unwrap();
        rig.press(b"\x11");
        rig.screen();
        rig.press(b"ok\r");
        prop_assert_eq!(rig.read(9).unwrap(), b"ok\n");
        prop_assert_eq!(rig.screen(), "ok\\r\\n");
    }
}
