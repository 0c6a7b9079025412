//! The supervisor's files, as the shim uses them.

#![allow(clippy::disallowed_types, reason = "tests run on the host")]

use mortise_interfaces::stream::{Position, Seek, Stream};
use mortise_interfaces::supervisor::{Report, Supervisor};
use mortise_service::system::{Placement, ServiceId};
use mortise_service::{Context, Error, Handle, Identity, Service};
use mortise_supervisor::{Peers, Server};
use mortise_testkit::Machine;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

struct System {
    machine: &'static Machine,
    cx: Context,
    server: Server,
}

impl System {
    fn new() -> Self {
        use Placement::{Domain, Kernel, Process};
        let machine = Machine::new();
        let cx = machine.context(Identity::default());
        for (name, placement) in [("supervisor", Domain), ("pipe", Process), ("linux", Kernel)] {
            cx.service_start(machine.add_service(name, placement)).unwrap();
        }
        Self { machine, cx, server: Server::start(&cx, Peers {}).unwrap() }
    }

    fn open(&self, report: Report) -> Handle {
        self.server.open(&self.cx, report).unwrap().handle
    }

    fn rest(&self, file: Handle) -> String {
        let (mut text, mut piece) = (Vec::new(), [0; 7]);
        loop {
            match self.server.read(&self.cx, file, Position::Current, (&mut piece[..]).into()) {
                Ok(0) => return String::from_utf8(text).unwrap(),
                count => text.extend(&piece[..count.unwrap()]),
            }
        }
    }

    fn write(&self, file: Handle, line: &[u8]) -> Result<usize, Error> {
        self.server.write(&self.cx, file, Position::Current, line.into())
    }

    fn command(&self, line: &str) -> String {
        let file = self.open(Report::Control);
        assert_eq!(self.write(file, line.as_bytes()), Ok(line.len()));
        self.rest(file)
    }
}

#[test]
fn services_has_one_line_for_each_even_after_a_long_panic() {
    let system = System::new();
    system.machine.kill(ServiceId(1), "panicked: one\n  two");
    let expected = "supervisor domain 1 up supervisor\n\
                    pipe process 1 down pipe panicked: one two\n\
                    linux kernel 1 up linux\n";
    assert_eq!(system.rest(system.open(Report::Services)), expected);
}

#[test]
fn a_report_stays_as_it_was_opened_and_can_be_read_again() {
    let system = System::new();
    let file = system.open(Report::Stats);
    system.cx.frame_new().unwrap();
    let text = system.rest(file);
    assert!(text.starts_with("frames.total 65536\nframes.free 65536\n"), "{text}");
    assert!(system.rest(system.open(Report::Stats)).contains("frames.free 65535\n"));
    assert_eq!(system.server.seek(&system.cx, file, Seek::Start(0)), Ok(0));
    assert_eq!(system.rest(file), text);
    assert_eq!(system.write(file, b"ping pipe"), Err(Error::INVAL));
    assert_eq!(system.server.close(&system.cx, file), Ok(()));
    assert_eq!(system.server.close(&system.cx, file), Err(Error::BADF));
}

#[test]
fn the_log_is_read_whole() {
    let system = System::new();
    (0..500).for_each(|line| system.cx.log("pipe", format_args!("line {line}")));
    assert_eq!(system.rest(system.open(Report::Log)), system.machine.log());
}

#[test]
fn control_is_for_root() {
    let system = System::new();
    let nobody = system.machine.context(Identity { user: 65534, ..Identity::default() });
    assert_eq!(system.server.open(&nobody, Report::Control), Err(Error::ACCES));
    assert!(system.server.open(&nobody, Report::Services).is_ok());
}

#[test]
fn each_fault_reaches_the_kernel_and_its_error_is_the_answer() {
    for (words, cause) in [
        ("panic\n", "Panic"),
        ("hang", "Hang(Spin)"),
        ("hang deadlock", "Hang(Deadlock)"),
        ("hang sleep", "Hang(Sleep)"),
        ("stray-read", "StrayRead(Kernel)"),
        ("stray-write supervisor", "StrayWrite(Service(ServiceId(0)))"),
        ("stray-read direct:kernel", "StrayRead(DirectKernel)"),
        ("stray-read direct:supervisor", "StrayRead(DirectService(ServiceId(0)))"),
        ("stray-write direct:top", "StrayWrite(DirectTop)"),
        ("stray-write direct:tables", "StrayWrite(DirectTables)"),
    ] {
        let system = System::new();
        let answer = system.command(&format!("fault pipe {words}"));
        assert_eq!(answer, format!("done pipe: {}\n", Error::RESTARTED_DELIVERED));
        assert_eq!(system.cx.service_status(ServiceId(1)).unwrap().last_death.to_string(), cause);
        assert!(system.command("fault pipe panic").starts_with("failed pipe: "));
    }
}

#[test]
fn kill_ends_only_what_is_up() {
    let system = System::new();
    assert_eq!(system.command("kill pipe"), "done pipe: killed\n");
    assert_eq!(system.command("kill pipe"), "failed pipe: it is down already\n");
    system.cx.service_abandon(ServiceId(1)).unwrap();
    assert_eq!(system.command("kill pipe"), "failed pipe: the supervisor has given it up (EIO)\n");
    assert!(
        system.rest(system.open(Report::Services)).contains("pipe process 1 failed pipe killed")
    );
}

#[test]
fn every_unit_but_the_kernel_is_watched() {
    let system = System::new();
    let is_watched = |id| system.machine.patience(ServiceId(id)).running.is_some();
    assert_eq!([0, 1, 2].map(is_watched), [true, true, false]);
}

#[test]
fn a_senseless_command_is_refused_with_its_reason() {
    let system = System::new();
    for (line, reason) in [
        ("", "expected"),
        ("fault pipe", "expected"),
        ("fault pipe panic kernel", "expected"),
        ("fault pope panic", "unknown service `pope`"),
        ("fault pipe melt", "unknown fault `melt`"),
        ("fault pipe stray-read direct:net", "unknown service `net`"),
        ("fault pipe stray-read pipe", "pipe's own"),
        ("fault linux stray-write", "placed in the kernel"),
        ("fault linux hang", "would not end"),
        ("fault pipe hang about", "expected"),
        ("kill pipe now", "expected"),
        ("ping pipe 0", "`0` is not a count"),
        ("ping pipe 1000001", "not a count"),
    ] {
        let answer = system.command(line);
        assert!(answer.starts_with("refused ") && answer.contains(reason), "{line}: {answer}");
    }
    assert_eq!(system.write(system.open(Report::Control), &[b' '; 257]), Err(Error::INVAL));
    assert!(!system.rest(system.open(Report::Services)).contains("down"));
}

#[test]
fn ping_makes_every_call_and_stops_at_an_error() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let system = System::new();
    system.machine.connect(|_, request| {
        assert_eq!(request.endpoint(), 1);
        if CALLS.fetch_add(1, SeqCst) < 30 { Ok(()) } else { Err(Error::IO) }
    });
    assert_eq!(system.command("ping pipe 25"), "done 0.0 ns per round trip to pipe, over 25\n");
    assert_eq!(CALLS.load(SeqCst), 25);
    assert_eq!(system.command("ping pipe"), "failed pipe: EIO\n");
    assert_eq!(CALLS.load(SeqCst), 31);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_command_gets_one_line_with_a_verdict(
        line in "((kill|hang|fault|ping|pipe|linux|panic|stray-read|direct:|top|7|\\PC{0,3})[ \t\n]?){0,6}",
    ) {
        let answer = System::new().command(&line);
        prop_assert!(matches!(answer.split(' ').next(), Some("done" | "failed" | "refused")));
        prop_assert_eq!(answer.find('\n'), Some(answer.len() - 1));
    }
}
