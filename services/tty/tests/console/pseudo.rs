//! Pseudo-terminals, beside the console.

use crate::rig::Rig;
use mortise_interfaces::stream::{Position, Stream};
use mortise_interfaces::terminal::{Line, Settings, Terminal};
use mortise_service::{Error, Readiness, Result};

fn open(rig: &Rig, settings: Settings) -> (Line, Line) {
    let master = rig.tty.open_master(&rig.cx, settings).unwrap();
    (master, rig.tty.open_slave(&rig.cx, master.handle).unwrap())
}

fn write(rig: &Rig, line: Line, bytes: &[u8]) -> Result<usize> {
    rig.tty.write(&rig.cx, line.handle, Position::Current, bytes.into())
}

fn read(rig: &Rig, line: Line) -> Result<Vec<u8>> {
    let mut bytes = vec![0; 1 << 16];
    let count =
        rig.tty.read(&rig.cx, line.handle, Position::Current, bytes.as_mut_slice().into())?;
    Ok(bytes[..count].to_vec())
}

#[test]
fn keys_and_their_signals_stay_with_their_own_terminal() {
    let rig = Rig::new(crate::cooked);
    let ((master, slave), (other, _)) = (open(&rig, rig.settings), open(&rig, rig.settings));
    assert_eq!(write(&rig, master, b"lost\x03kept\r"), Ok(10));
    assert_eq!(read(&rig, slave).unwrap(), b"kept\n");
    let event = |line: Line| rig.tty.next_event(&rig.cx, line.handle).unwrap();
    assert_eq!((event(other), event(master).map(|event| event.signal)), (None, Some(2)));
    assert_eq!((read(&rig, other), rig.events().len()), (Err(Error::AGAIN), 0));
}

#[test]
fn either_side_is_held_back_until_the_other_reads_and_loses_nothing() {
    let rig = Rig::new(crate::raw);
    let (master, slave) = open(&rig, rig.settings);
    let text: Vec<u8> = (0..50_000).map(|index| (index % 251) as u8).collect();
    for (writer, reader) in [(master, slave), (slave, master)] {
        let (mut sent, mut seen) = (0, Vec::new());
        while seen.len() < text.len() {
            while let Ok(count @ 1..) = write(&rig, writer, &text[sent..]) {
                sent += count;
            }
            let readiness = rig.machine.sequence(writer.token).readiness();
            assert!(sent == text.len() || !readiness.contains(Readiness::WRITABLE));
            assert!(sent - seen.len() <= 10_000);
            seen.extend(read(&rig, reader).unwrap());
        }
        assert_eq!(seen, text);
    }
}

#[test]
fn the_tokens_go_back_with_whichever_side_is_closed_last() {
    let rig = Rig::new(crate::cooked);
    let before = rig.machine.tokens_in_use();
    let (one, two) = (open(&rig, rig.settings), open(&rig, rig.settings));
    for (first, last) in [one, (two.1, two.0)] {
        rig.tty.close(&rig.cx, first.handle).unwrap();
        assert!(rig.machine.sequence(last.token).readiness().contains(Readiness::HANG_UP));
        assert_eq!(read(&rig, last), Err(Error::IO));
        rig.tty.close(&rig.cx, last.handle).unwrap();
    }
    assert_eq!(rig.machine.tokens_in_use(), before);
}
