//! The executor, and the queue beneath it.

use crate::{in_child, start_child};
use alloc::{boxed::Box, format, vec, vec::Vec};
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;
use mortise_executor::*;
use mortise_guest::io::{Pipe, pipe};
use mortise_guest::{Fd, Sysno, fs, linux, network, println, process, signal, syscall, time};
use mortise_native::Runner;
use mortise_native::queue::{Queue, SLOTS};
use mortise_posix::direct::{CX, RUNNER};

const MOMENT: Duration = Duration::from_millis(20);
const SIGNALLED: u8 = 128;

/// Port 7 of the guest's own loopback.
const ADDRESS: [u8; 16] = [2, 0, 0, 7, 127, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0];

fn tcp_socket() -> i32 {
    network::socket(2, 1).unwrap().0
}

fn kill(process: process::Pid, signal: u32) {
    // SAFETY: no memory is involved.
    unsafe { syscall!(Sysno::kill, process.0, signal) }.unwrap();
}

async fn all<T>(tasks: Vec<Task<T>>) -> Vec<T> {
    let mut outcomes = Vec::new();
    for task in tasks {
        outcomes.push(task.await);
    }
    outcomes
}

/// Returns once the calls that are queued have been made or parked.
async fn settle() {
    sleep(MOMENT).await;
    round_trip(&pipe().unwrap()).await;
}

async fn round_trip(&Pipe { reader, writer }: &Pipe) {
    write(writer.0, b"ping".into()).await.unwrap();
    assert_eq!(read(reader.0, 9).await.unwrap(), b"ping");
}

pub fn many_tasks_serve_many_connections() {
    let listener = tcp_socket();
    // SAFETY: only the address is read.
    unsafe {
        syscall!(Sysno::bind, listener, ADDRESS.as_ptr(), ADDRESS.len()).unwrap();
        syscall!(Sysno::listen, listener, 128).unwrap();
    }
    let echo = |socket| async move {
        while let bytes = read(socket, 64).await.unwrap()
            && !bytes.is_empty()
        {
            write(socket, bytes).await.unwrap();
        }
    };
    let client = |number| async move {
        let socket = tcp_socket();
        connect(socket, ADDRESS.into()).await.unwrap();
        for round in 0..3 {
            let text = format!("{number} {round}").into_bytes();
            write(socket, text.clone()).await.unwrap();
            assert_eq!(read(socket, 64).await.unwrap(), text);
        }
        Fd(socket).close().unwrap();
    };
    let main = async move {
        let clients = (0..100).map(|number| spawn(client(number))).collect();
        let mut servers = Vec::new();
        for _ in 0..100 {
            servers.push(spawn(echo(accept(listener).await.unwrap())));
        }
        all(clients).await.len() + all(servers).await.len()
    };
    assert_eq!(run(2, main), Ok(200));
}

pub fn files_are_written_and_read_at_once() {
    const BYTES: usize = 40_000;
    let (writer, reader) = (fs::create(c"/tmp/parts", 0o600), fs::open(c"/tmp/parts", 0));
    let (Fd(writer), Fd(reader)) = (writer.unwrap(), reader.unwrap());
    let part = move |number: u8| async move {
        let offset = u64::from(number) * BYTES as u64;
        write_at(writer, offset, vec![number; BYTES]).await.unwrap();
        flush(writer).await.unwrap();
        read_at(reader, offset, BYTES).await.unwrap() == [number; BYTES]
    };
    assert_eq!(run(2, all((0..20).map(|it| spawn(part(it))).collect())), Ok(vec![true; 20]));
}

pub fn blocked_calls_hold_up_no_other() {
    let main = async {
        let idle = pipe().unwrap();
        let blocked: Vec<_> = (0..500).map(|_| spawn(read(idle.reader.0, 1))).collect();
        settle().await;
        assert!(!blocked.iter().any(Task::is_finished));
        write(idle.writer.0, vec![7; blocked.len()]).await.unwrap();
        all(blocked).await
    };
    assert_eq!(run(1, main), Ok(vec![Ok(vec![7]); 500]));
}

pub fn a_cancelled_read_takes_nothing() {
    let main = async {
        let ends = pipe().unwrap();
        assert_eq!(timeout(MOMENT, read(ends.reader.0, 9)).await, Err(Error::TIMEDOUT));
        let task = spawn(read(ends.reader.0, 9));
        settle().await;
        assert_eq!(task.cancel().await, None);
        round_trip(&ends).await;
    };
    run(2, main).unwrap();
}

pub fn a_call_beyond_the_last_slot_is_refused() {
    let main = async {
        let ends = pipe().unwrap();
        let blocked: Vec<_> = (0..SLOTS).map(|_| spawn(read(ends.reader.0, 1))).collect();
        assert_eq!(spawn(read(ends.reader.0, 1)).await, Err(Error::NOBUFS));
        ends.writer.close().unwrap();
        all(blocked).await.into_iter().all(|outcome| outcome == Ok(Vec::new()))
    };
    assert_eq!(run(1, main), Ok(true));
}

pub fn a_signal_interrupts_a_blocked_call() {
    signal::wake_on(linux::SIGUSR1).unwrap();
    let (parent, idle) = (process::id(), pipe().unwrap());
    let child = start_child(|| {
        loop {
            time::sleep(MOMENT).unwrap();
            kill(parent, linux::SIGUSR1);
        }
    });
    let outcome = run(1, read(idle.reader.0, 1));
    kill(child, linux::SIGKILL);
    assert_eq!(outcome, Ok(Err(Error::INTR)));
}

pub fn a_process_with_blocked_calls_can_be_killed() {
    let (idle, ready) = (pipe().unwrap(), pipe().unwrap());
    let child = start_child(|| {
        let _ = run(2, async move {
            let blocked = spawn(read(idle.reader.0, 1));
            settle().await;
            write(ready.writer.0, vec![1]).await.and(blocked.await)
        });
    });
    assert_eq!(ready.reader.read(&mut [0]), Ok(&[1][..]));
    kill(child, linux::SIGTERM);
    assert_eq!(process::wait().unwrap().status, SIGNALLED + linux::SIGTERM as u8);
    run(1, async move { round_trip(&idle).await }).unwrap();
}

pub fn a_corrupt_queue_ends_only_its_owner() {
    let ends = pipe().unwrap();
    let bystander = start_child(|| assert_eq!(run(1, read(ends.reader.0, 9)), Ok(Ok(vec![1]))));
    let damages: [fn(&Queue) -> u64; 3] = [
        |queue| {
            queue.submitted.store(SLOTS + 1, SeqCst);
            &raw const *queue as u64
        },
        |queue| {
            queue.slots[0].next.store(2, SeqCst);
            queue.slots[1].next.store(1, SeqCst);
            queue.submitted.store(1, SeqCst);
            &raw const *queue as u64
        },
        |_| 4096,
    ];
    for damage in damages {
        let status = in_child(|| {
            // SAFETY: it consists of atomic integers.
            let queue = unsafe { Box::<Queue>::new_zeroed().assume_init() };
            RUNNER.queue_open(CX, damage(&queue)).unwrap();
            time::sleep(Duration::from_secs(60)).unwrap();
        });
        assert_eq!(status, SIGNALLED + linux::SIGSEGV as u8);
    }
    ends.writer.write_all(&[1]).unwrap();
    assert_eq!(process::wait().map(|it| (it.pid, it.status)), Ok((bystander, 0)));
}

/// Four tasks, each with a pipe of its own, on one thread.
pub fn count() {
    let task = || async {
        let ends = pipe().unwrap();
        for _ in 0..2500 {
            round_trip(&ends).await;
        }
    };
    run(1, all((0..4).map(|_| spawn(task())).collect())).unwrap();
    println!("{:?}", counts());
}
