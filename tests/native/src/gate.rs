//! What the runner keeps a program from doing.

use crate::in_child;
use alloc::vec::Vec;
use mortise_abi::call::{Descriptor, MAX_BUFFERS, MAX_WORDS, usage};
use mortise_guest::{Errno, Fd, Sysno, fs, io::pipe, linux, network, process, syscall};
use mortise_interfaces::files::Files;
use mortise_interfaces::locks::Locks;
use mortise_interfaces::network::Network;
use mortise_interfaces::pages::{Pages, Stores};
use mortise_interfaces::processes::{Pid, Processes};
use mortise_interfaces::sockets::Sockets;
use mortise_interfaces::stream::{Position, Stream};
use mortise_native::{Endpoint, Runner, word_of};
use mortise_posix::direct::{CX, RUNNER, Served, served};
use mortise_service::Error;
use mortise_service::glue::{Named, Outline};

fn behind(fd: Fd) -> Served {
    served(fd.0).unwrap().0
}

pub fn the_handles_of_another_process_are_useless() {
    for fd in [fs::open(c"/etc/passwd", 0).unwrap(), pipe().unwrap().reader] {
        let Served { endpoint, handle, .. } = behind(fd);
        let read = || endpoint.remote().read(CX, handle, Position::Current, (&mut [0][..]).into());
        let status = in_child(|| {
            fd.close().unwrap();
            assert_eq!(read(), Err(Error::BADF));
            assert_eq!(Runner::close(&RUNNER, CX, endpoint, handle), Err(Error::BADF));
        });
        assert_eq!(status, 0);
        assert!(matches!(read(), Ok(1) | Err(Error::AGAIN)));
    }
}

pub fn methods_for_services_are_refused() {
    let (file, fs) = (behind(fs::open(c"/etc/passwd", 0).unwrap()).handle, Endpoint::Fs.remote());
    assert_eq!(fs.retain(CX, file, Stores::Shared).err(), Some(Error::PERM));
    assert_eq!(Stream::close(&fs, CX, file), Err(Error::PERM));
    assert_eq!(Processes::discard(&Endpoint::Proc.remote(), CX, Pid::INIT), Err(Error::PERM));
    assert_eq!(Endpoint::Net.remote().seed(CX, [0; 32]), Err(Error::PERM));
    process::become_user(1000, 1000, &[]).unwrap();
    assert_eq!(process::power_off(), Errno::EPERM);
    assert_eq!(fs::open(c"/proc/mortise/control", linux::O_RDWR), Err(Errno::EACCES));
}

pub fn a_file_that_cannot_be_read_cannot_be_mapped() {
    fs::create(c"/tmp/secret", 0o600).unwrap().write_all(b"secret").unwrap();
    process::become_user(1000, 1000, &[]).unwrap();
    let place = fs::open(c"/tmp/secret", linux::O_PATH).unwrap();
    // SAFETY: the mapping would be somewhere new.
    let mapped =
        unsafe { syscall!(Sysno::mmap, 0, 1, linux::PROT_READ, linux::MAP_PRIVATE, place.0, 0) };
    assert_eq!(mapped, Err(Errno::EACCES));
}

/// The board has no NIC, so nothing that this sends can leave the guest.
pub fn wild_arguments_harm_no_service() {
    let services = || fs::open(c"/proc/mortise/services", 0).and_then(Fd::read_to_end).unwrap();
    let before = services();
    process::become_user(1000, 1000, &[]).unwrap();
    let files = [fs::open(c"/tmp", 0), fs::create(c"/tmp/wild", 0o600), fs::open(c"/init", 0)];
    let sockets = [network::socket(2, 1), network::socket(10, 2), network::socket(16, 3)];
    let (ends, mut random) = (pipe().unwrap(), fastrand::Rng::with_seed(1));
    let mut accepted = 0;
    for (fds, interfaces) in [
        (&files[..], &[<dyn Stream>::METHODS, <dyn Files>::METHODS, <dyn Locks>::METHODS][..]),
        (&sockets, &[<dyn Sockets>::METHODS, <dyn Network>::METHODS]),
        (&[Ok(ends.reader), Ok(ends.writer)], &[<dyn Stream>::METHODS]),
    ] {
        let own: Vec<_> = fds.iter().map(|fd| behind(fd.unwrap())).collect();
        for method in interfaces.iter().copied().flatten() {
            accepted += (0..100).filter(|_| call_wildly(method, &own, &mut random)).count();
        }
    }
    assert!(accepted > 300, "only {accepted} calls were served");
    assert_eq!(services(), before);
}

/// Calls `method` with handles from `own` and a few other words set, and says whether it succeeded.
fn call_wildly(method: &Outline, own: &[Served], random: &mut fastrand::Rng) -> bool {
    let (mut words, count) = ([0; MAX_WORDS], method.head.inputs());
    for index in 0..count {
        let (mut probe, mut is_handle) = ([0; MAX_WORDS], false);
        probe[index] = 1;
        (method.given)(&probe[..count], &mut |handle| is_handle |= word_of(handle) == 1);
        let wild = [random.u64(..8), 1 << random.u32(..64), u64::MAX >> random.u32(..64)];
        words[index] = match random.usize(..2 * wild.len() + count / 2) {
            _ if is_handle => word_of(own[random.usize(..own.len())].handle),
            choice => wild.get(choice).copied().unwrap_or(0),
        };
    }
    let mut bytes = [0; 64];
    bytes.iter_mut().for_each(|byte| *byte = b"ab/.\0\x02\xff"[random.usize(..7)]);
    let address = bytes.as_mut_ptr() as u64;
    let buffers = [(); MAX_BUFFERS].map(|()| {
        let usage = [usage::INLINE, usage::READ, usage::WRITE][random.usize(..3)];
        Descriptor { usage, origin: 0, address, length: random.u64(..64) >> random.u32(..5) }
    });
    let head = method.head.to(own[0].endpoint as u8);
    // SAFETY: the arrays have room for any message, and the buffers are within `bytes`.
    unsafe { CX.call(head, words.as_mut_ptr(), buffers.as_ptr(), &CX.caller.identity) == 0 }
}
