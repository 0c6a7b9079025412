//! Advisory locks. Few files have any, so they are kept beside the nodes and not in them.
//!
//! Files are spread over buckets, each with a mutex and a token. `waits` is taken under a bucket.

mod held;

use crate::Server;
use core::fmt::Write;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use held::{Held, Lock, Owner};
use mortise_fallible::{HashMap, Vec};
use mortise_interfaces::files::DeviceNumber;
use mortise_interfaces::locks::{Conflict, Holder, Locks, Mode, Refusal, Request, Span};
use mortise_interfaces::processes::Pid;
use mortise_service::{Context, Error, Handle, Mutex, Readiness, Result, Sink, Source, Token};

const BUCKETS: u64 = 16;

/// The most locks on one file. Each request looks at all of them.
const MAX_LOCKS: usize = 1 << 16;

/// Names a file. Whoever holds a lock has the file open, so the name is not reused meanwhile.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileId {
    volume: u32,
    inode: u64,
}

struct Bucket {
    files: Mutex<HashMap<FileId, Held>>,
    /// How many there are, so that closing a file seldom takes the mutex.
    count: AtomicUsize,
    token: Token,
}

/// A thread that sleeps for a record lock of a table. It is forgotten with every change to the
/// file's locks, which also has the thread ask again, so it is never out of date.
struct Wait {
    thread: u32,
    file: FileId,
    waiter: Owner,
    awaited: Owner,
}

/// Every lock.
pub struct LockTable {
    buckets: Vec<Bucket>,
    waits: Mutex<Vec<Wait>>,
}

impl LockTable {
    pub fn new(cx: &Context) -> Result<Self> {
        let mut buckets = Vec::new();
        for _ in 0..BUCKETS {
            let token = cx.token_new()?;
            buckets.push(Bucket { files: Mutex::default(), count: AtomicUsize::new(0), token })?;
        }
        Ok(Self { buckets, waits: Mutex::default() })
    }

    fn bucket(&self, file: FileId) -> &Bucket {
        &self.buckets[(file.inode % BUCKETS) as usize]
    }

    /// Applies `change` to the locks of `file`, and unless it fails has their waiters ask again.
    fn change(
        &self,
        cx: &Context,
        file: FileId,
        change: impl FnOnce(&mut Held) -> Result<()>,
    ) -> Result<()> {
        let bucket = self.bucket(file);
        let mut files = bucket.files.lock(cx);
        if !files.contains_key(&file) {
            files.insert(file, Held::default())?;
        }
        let held = files.get_mut(&file).ok_or(Error::NOLCK)?;
        let result = change(held);
        if held.all().is_empty() {
            files.remove(&file);
        }
        bucket.count.store(files.len(), Relaxed);
        if result.is_ok() {
            self.waits.lock(cx).retain(|wait| wait.file != file);
            cx.publish(bucket.token, Readiness::empty());
        }
        result
    }

    fn clear(&self, cx: &Context, file: FileId, owner: Owner, span: Span) -> Result<()> {
        let owns = |held: &Held| held.all().iter().any(|lock| lock.owner == owner);
        if !self.bucket(file).files.lock(cx).get(&file).is_some_and(owns) {
            return Ok(());
        }
        self.change(cx, file, |held| held.clear(owner, span).map_err(|_| Error::NOLCK))
    }

    /// Records `new`, or fails with `DEADLK` if it closes a circle.
    fn add_wait(&self, cx: &Context, new: Wait) -> Result<()> {
        let mut waits = self.waits.lock(cx);
        waits.retain(|wait| wait.thread != new.thread);
        let next = |owner: &Owner| Some(waits.iter().find(|wait| wait.waiter == *owner)?.awaited);
        let chain = core::iter::successors(Some(new.awaited), next);
        if chain.take(waits.len() + 1).any(|owner| owner == new.waiter) {
            return Err(Error::DEADLK);
        }
        waits.push(new).map_err(|_| Error::NOLCK)
    }
}

fn owner(file: Handle, holder: Holder) -> Owner {
    match holder {
        Holder::WholeFile => Owner::WholeFile(file),
        Holder::OpenFile => Owner::OpenFile(file),
        Holder::Table(number) => Owner::Table(number),
    }
}

fn checked(span: Span) -> Result<Span> {
    if span.start < span.end && span.end <= Span::ALL.end { Ok(span) } else { Err(Error::INVAL) }
}

fn wanted(cx: &Context, file: Handle, Request { holder, mode, span }: Request) -> Result<Lock> {
    Ok(Lock { owner: owner(file, holder), mode, span: checked(span)?, process: Pid::of_caller(cx) })
}

impl Server {
    fn file_id(&self, cx: &Context, file: Handle) -> Result<FileId> {
        let file = self.files.get(cx, file)?;
        let node = file.at.node();
        Ok(FileId { volume: node.volume.number.encode(), inode: node.number })
    }

    /// Ends the locks of an open file, before its handle can come to name another.
    pub(crate) fn release_locks(&self, cx: &Context, file: Handle) -> Result<()> {
        let id = self.file_id(cx, file)?;
        if self.locks.bucket(id).count.load(Relaxed) != 0 {
            self.locks.clear(cx, id, Owner::WholeFile(file), Span::ALL)?;
            self.locks.clear(cx, id, Owner::OpenFile(file), Span::ALL)?;
        }
        Ok(())
    }
}

impl Locks for Server {
    fn lock(&self, cx: &Context, file: Handle, request: Request, refusal: Refusal) -> Result<()> {
        let (id, lock) = (self.file_id(cx, file)?, wanted(cx, file, request)?);
        let attempt = || {
            self.locks.change(cx, id, |held| match held.obstacle(&lock) {
                None if held.all().len() >= MAX_LOCKS => Err(Error::NOLCK),
                None => held.set(lock).map_err(|_| Error::NOLCK),
                Some(Lock { owner: awaited, .. }) => {
                    if let (Refusal::Wait, waiter @ Owner::Table(_)) = (refusal, lock.owner) {
                        let thread = cx.caller.thread;
                        self.locks.add_wait(cx, Wait { thread, file: id, waiter, awaited })?;
                    }
                    Err(Error::AGAIN)
                }
            })
        };
        let result = attempt();
        // `flock` gives up the old lock even if the new one is refused, so that two who both want
        // to go from shared to exclusive do not wait for each other.
        if result == Err(Error::AGAIN) && request.holder == Holder::WholeFile {
            self.locks.clear(cx, id, lock.owner, Span::ALL)?;
        }
        result
    }

    fn unlock(&self, cx: &Context, file: Handle, holder: Holder, span: Span) -> Result<()> {
        self.locks.clear(cx, self.file_id(cx, file)?, owner(file, holder), checked(span)?)
    }

    fn conflict(&self, cx: &Context, file: Handle, request: Request) -> Result<Option<Conflict>> {
        let (id, lock) = (self.file_id(cx, file)?, wanted(cx, file, request)?);
        let files = self.locks.bucket(id).files.lock(cx);
        let obstacle = files.get(&id).and_then(|held| held.obstacle(&lock));
        Ok(obstacle.map(|Lock { owner, mode, span, process }| Conflict {
            mode,
            span,
            process: matches!(owner, Owner::Table(_)).then_some(process),
        }))
    }

    fn lock_token(&self, cx: &Context, file: Handle) -> Result<Token> {
        Ok(self.locks.bucket(self.file_id(cx, file)?).token)
    }

    fn stop_waiting(&self, cx: &Context) -> Result<()> {
        self.locks.waits.lock(cx).retain(|wait| wait.thread != cx.caller.thread);
        Ok(())
    }

    fn lock_table(&self, cx: &Context, into: Sink<'_>) -> Result<usize> {
        let (mut text, mut line) = (Vec::new(), 0);
        for bucket in &self.locks.buckets {
            for (file, held) in bucket.files.lock(cx).iter() {
                for lock in held.all() {
                    line += 1;
                    write!(text, "{line}: ")?;
                    describe(&mut text, *file, lock)?;
                }
            }
        }
        let fitting = Source::from(&text[..]).take(into.len());
        cx.copy_all(into, fitting).map(|()| text.len())
    }
}

fn describe(text: &mut Vec<u8>, file: FileId, lock: &Lock) -> core::fmt::Result {
    let (kind, process) = match lock.owner {
        Owner::WholeFile(_) => ("FLOCK ", i64::from(lock.process.0)),
        Owner::OpenFile(_) => ("OFDLCK", -1),
        Owner::Table(_) => ("POSIX ", lock.process.0.into()),
    };
    let mode = if lock.mode == Mode::Shared { "READ" } else { "WRITE" };
    let DeviceNumber { major, minor } = DeviceNumber::decode(file.volume);
    write!(text, "{kind} ADVISORY  {mode} {process} {major:02x}:{minor:02x}:{} ", file.inode)?;
    match lock.span {
        Span { start, end } if end == Span::ALL.end => writeln!(text, "{start} EOF"),
        Span { start, end } => writeln!(text, "{start} {}", end - 1),
    }
}
