//! `/dev`, `/proc`, and the redirects that they answer with.

use crate::process::{FOLLOW, Process};
use mortise_interfaces::files::*;
use mortise_interfaces::processes::Pid;
use mortise_interfaces::supervisor::Report as Supervised;
use mortise_service::{Error, Remote};

fn boot() -> Process {
    let process = Process::boot();
    process.mount("devtmpfs", "/dev", MountFlags::empty(), "").unwrap();
    process.mount("proc", "/proc", MountFlags::empty(), "").unwrap();
    process.symlink("/proc/self/fd", "/dev/fd").unwrap();
    process
}

fn target(process: &Process, path: &str) -> Result<Target, Error> {
    process.open_fully(path, OpenFlags::READ).map(|opened| opened.target)
}

#[test]
fn character_devices_are_redirected() {
    let process = boot();
    let zero = Target::Device(DeviceNumber { major: 1, minor: 5 });
    assert_eq!(target(&process, "/dev/zero"), Ok(zero));
    assert_eq!(
        target(&process, "/dev/tty"),
        Ok(Target::Device(DeviceNumber { major: 5, minor: 0 }))
    );
    assert_eq!(target(&process.acting_as(1), "/dev/console"), Err(Error::ACCES));
}

#[test]
fn the_names_of_one_fifo_share_a_key() {
    let process = boot();
    for path in ["one", "other"] {
        process.make(path, FileKind::Fifo, DeviceNumber::default()).unwrap();
    }
    process.link("one", "same").unwrap();
    let [one, same, other] = ["one", "same", "other"].map(|path| target(&process, path).unwrap());
    assert!(matches!(one, Target::Fifo(_)) && one == same && one != other);
}

#[test]
fn proc_shows_the_processes_that_exist() {
    let process = boot();
    let child = process.proc.fork(&process.cx).unwrap();
    let pids = || {
        process
            .list("/proc")
            .unwrap()
            .iter()
            .filter_map(|name| name.parse().ok())
            .map(Pid)
            .collect::<Vec<_>>()
    };
    assert_eq!(pids(), [Pid::INIT, child]);
    assert_eq!(process.read_link("/proc/self").unwrap(), "1");
    assert!(process.list("/proc/1").unwrap().contains(&"cmdline".into()));
    let stat = format!("/proc/{child}/stat");
    let report = Report::Process(Subject { pid: child, thread: None }, ProcessReport::Statistics);
    assert_eq!(target(&process, &stat), Ok(Target::Report(report)));
    process.proc.discard(&process.cx, child).unwrap();
    assert_eq!((pids(), target(&process, &stat)), (vec![Pid::INIT], Err(Error::NOENT)));
    for odd in ["/proc/01", "/proc/+1", "/proc/0", "/proc/4294967297", "/proc/1/fd/-1"] {
        assert_eq!(process.stat(odd), Err(Error::NOENT), "{odd}");
    }
}

#[test]
fn proc_cannot_be_changed_and_only_root_controls_services() {
    let process = boot();
    assert_eq!(process.put("/proc/new", ""), Err(Error::NOENT));
    assert_eq!(process.mkdir("/proc/1"), Err(Error::EXIST));
    assert_eq!(process.unlink("/proc/meminfo"), Err(Error::PERM));
    let user = process.acting_as(1);
    assert_eq!(target(&user, "/proc/mortise/log"), Ok(Target::Supervisor(Supervised::Log)));
    assert_eq!(target(&user, "/proc/mortise/control"), Err(Error::ACCES));
    assert_eq!(
        target(&process, "/proc/mortise/control"),
        Ok(Target::Supervisor(Supervised::Control))
    );
}

#[test]
fn a_link_into_a_process_is_followed_once_the_caller_has_said_where_it_leads() {
    let mut process = boot();
    process.mkdir("directory").unwrap();
    process.put("directory/file", "text").unwrap();
    let link = |number| Link { pid: Pid::INIT, kind: LinkKind::Descriptor(number) };
    let stat = |process: &Process, path: &str, lookup| {
        process.fs.stat(&process.cx, process.view, path.as_bytes(), lookup)
    };
    assert_eq!(stat(&process, "/dev/fd/3/file", FOLLOW), Ok(Answer::Unknown(link(3))));
    assert_eq!(stat(&process, "/dev/fd/3", Lookup::empty()), Ok(Answer::Unknown(link(3))));

    let [directory, file] =
        ["directory", "directory/file"].map(|path| process.open(path, OpenFlags::READ).ok());
    for (number, target) in [(3, directory), (4, file), (5, None)] {
        process.view.links.add(link(number), target).unwrap();
    }
    assert_eq!(process.view.links.add(link(6), None), Err(Error::LOOP));
    assert_eq!(process.get("/dev/fd/3/file").unwrap(), "text");
    assert_eq!(process.lstat("/dev/fd/3").unwrap().kind, FileKind::Symlink);
    process.rename("/dev/fd/3/file", "moved", Collision::Replace).unwrap();
    assert_eq!(process.read_link("/dev/fd/4").unwrap(), "/moved");
    process.unlink("moved").unwrap();
    assert_eq!(process.read_link("/dev/fd/4").unwrap(), "/moved (deleted)");
    assert_eq!(process.get("/dev/fd/4").unwrap(), "text");
    assert_eq!(stat(&process, "/dev/fd/5", FOLLOW), Ok(Answer::Foreign(link(5))));
    assert_eq!(stat(&process, "/dev/fd/5/", FOLLOW), Err(Error::NOTDIR));
}

#[test]
fn listing_descriptors_is_left_to_the_caller() {
    let process = boot();
    let directory = process.open("/dev/fd", OpenFlags::READ).unwrap();
    assert_eq!(process.list_some(directory, 512).unwrap(), [".", ".."]);
    let rest = process.fs.list(&process.cx, directory, (&mut [0; 512][..]).into());
    assert_eq!(
        rest,
        Ok(Listing::Numbered { pid: Pid::INIT, what: Numbered::Descriptors, base: 2, next: 0 })
    );
}

#[test]
fn the_longest_paths_fit_one_call_across_a_boundary() {
    use mortise_service::Control;
    use mortise_service::glue::Member;
    static PROC: Member<mortise_proc::Server> = Member::new(|| mortise_proc::Peers {});
    static FS: Member<mortise_fs::Server> = Member::new(|| mortise_fs::Peers {
        proc: PROC.started(),
        volumes: &[],
        disks: &[],
        drivers_of_volumes: &[],
    });

    let machine = mortise_testkit::Machine::new();
    machine.set_root(&mortise_image::root::encode([]).unwrap());
    machine.connect(|cx, request| FS.serve(cx, request));
    let cx = &machine.context(Default::default());
    (&PROC).start(cx).and_then(|_| (&FS).start(cx)).unwrap();
    let fs: &dyn Files = &Remote::new(0);
    let root = fs.root(cx).unwrap();
    let view = View { root, start: root, links: KnownLinks::default(), thread: Pid::INIT };
    let [from, to] = ["a", "b"].map(|name| "/".repeat(MAX_PATH_BYTES - 2) + name);
    let (from, to) = (from.as_bytes(), to.as_bytes());
    assert_eq!(fs.symlink(cx, view, from, to), Ok(Answer::Done(())));
    assert_eq!(fs.rename(cx, view, from, root, to, Collision::Refuse), Ok(Answer::Done(())));
    let direct = FS.started().stat(cx, view, to, Lookup::empty());
    assert!(matches!(direct, Ok(Answer::Done(Metadata { bytes: 4095, .. }))));
    assert_eq!(fs.stat(cx, view, to, Lookup::empty()), direct);
}
