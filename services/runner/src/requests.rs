//! The calls that the runner answers itself.

use crate::image::Image;
use crate::task::{LIMITS, Task};
use core::ops::ControlFlow;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;
use mortise_fallible::Vec;
use mortise_interfaces::files::MountFlags;
use mortise_interfaces::pager::{Contents, Discard, Mapping, Motion, Traits};
use mortise_interfaces::processes::{Change, Pid, Privileges, Selector};
use mortise_interfaces::stream::Position;
use mortise_native::{
    Endpoint, MAX_HANDLES, MAX_LEGACY_BYTES, MAX_WATCHES, Machine, Runner, ThreadStart, Watch,
};
use mortise_service::programs::{Parts, Shutdown};
use mortise_service::system::{PageRange, Permissions};
use mortise_service::{
    Context, Error, Handle, Instant, Mutex, Readiness, Result, Sink, Source, Token,
};
use zerocopy::{FromBytes, IntoBytes};

struct Request<'a> {
    task: &'a Task,
    /// What `exec` has loaded, and the handles that go with it.
    successor: Mutex<Option<(Image, Vec<[u64; 2]>)>>,
}

impl Task {
    /// Serves the call at `parts`. It breaks if the program that made it has been replaced.
    pub fn answer(&mut self, parts: Parts) -> Result<ControlFlow<()>> {
        let mut message = self.fetch(parts)?;
        let request = Request { task: self, successor: Mutex::new(None) };
        message.serve::<dyn Runner, _>(&self.cx, &request)?;
        let Some((image, kept)) = request.successor.lock(&self.cx).take() else {
            return self.write(parts.words, message.answer().as_bytes()).map(ControlFlow::Continue);
        };
        if self.adopt(image, &kept).is_err() && !self.must_end() {
            self.crash(linux_raw_sys::general::SIGKILL, "could not finish an exec");
        }
        Ok(ControlFlow::Break(()))
    }

    /// Copies in an array of at most `most` items.
    fn array<T: FromBytes + IntoBytes>(&self, from: Source<'_>, most: usize) -> Result<Vec<T>> {
        let (count, mut items) = (from.len() / size_of::<T>(), Vec::new());
        if count > most {
            return Err(Error::TOOBIG);
        }
        items.resize_with(count, T::new_zeroed)?;
        let into = items[..].as_mut_bytes();
        let from = from.take(into.len());
        self.server.copy(&self.cx, self.memory.layout, into.into(), from).map(|()| items)
    }
}

impl Runner for Request<'_> {
    fn wait(&self, cx: &Context, watches: Source, outcome: Sink, deadline: Instant) -> Result<()> {
        let task = self.task;
        let mut watches = task.array::<Watch>(watches, MAX_WATCHES)?;
        let result = task.wait(&mut watches, deadline);
        task.server.copy(cx, task.memory.layout, outcome, watches[..].as_bytes().into()).and(result)
    }

    fn word_wait(&self, _: &Context, address: u64, expected: u32, until: Instant) -> Result<()> {
        self.task.wait_on_word(address, expected, until)
    }

    fn word_wake(&self, _: &Context, address: u64, most: u32) -> Result<u32> {
        Ok(self.task.wake_word(address, most))
    }

    fn close(&self, _: &Context, endpoint: Endpoint, handle: Handle) -> Result<()> {
        self.task.close(endpoint, handle)
    }

    fn token_new(&self, cx: &Context) -> Result<Token> {
        let tokens = &mut self.task.process.lock(cx).tokens;
        if tokens.len() >= MAX_HANDLES {
            return Err(Error::MFILE);
        }
        tokens.reserve(1)?;
        let token = cx.token_new()?;
        Ok(tokens.push(token).map(|()| token)?)
    }

    fn token_publish(&self, cx: &Context, token: Token, readiness: Readiness) -> Result<()> {
        let state = self.task.process.lock(cx);
        state.tokens.contains(&token).then(|| cx.publish(token, readiness)).ok_or(Error::BADF)
    }

    fn token_free(&self, cx: &Context, token: Token) -> Result<()> {
        let tokens = &mut self.task.process.lock(cx).tokens;
        let place = tokens.iter().position(|own| *own == token).ok_or(Error::BADF)?;
        cx.token_free(tokens.swap_remove(place));
        Ok(())
    }

    fn map(&self, cx: &Context, mut mapping: Mapping) -> Result<u64> {
        let (task, peers) = (self.task, &self.task.server.peers);
        let _pin = match mapping.contents {
            Contents::Zeros | Contents::SparseZeros => None,
            Contents::File { file, .. } => {
                let pin = task.process.lock(cx).holdings.pin(Endpoint::Fs, file)?;
                // `fs` checks a mapping's right to write, but not its right to read.
                let nothing = Sink::from(&mut [][..]);
                peers.fs.read(cx, file, Position::At(0), nothing).or(Err(Error::ACCES))?;
                if peers.fs.describe(cx, file)?.mount.contains(MountFlags::NO_EXECUTE) {
                    mapping.ceiling.remove(Permissions::EXECUTE);
                }
                Some(pin)
            }
            Contents::Stack | Contents::Common(_) => return Err(Error::INVAL),
        };
        mapping.traits = Traits::empty();
        peers.mem.map(cx, task.memory.layout, mapping, LIMITS)
    }

    fn remap(&self, cx: &Context, range: PageRange, bytes: u64, motion: Motion) -> Result<u64> {
        self.task.server.peers.mem.remap(cx, self.task.memory.layout, range, bytes, motion, LIMITS)
    }

    fn unmap(&self, cx: &Context, range: PageRange) -> Result<()> {
        self.task.server.peers.mem.unmap(cx, self.task.memory.layout, range)
    }

    fn protect(&self, cx: &Context, range: PageRange, permissions: Permissions) -> Result<()> {
        self.task.server.peers.mem.protect(cx, self.task.memory.layout, range, permissions, LIMITS)
    }

    fn discard(&self, cx: &Context, range: PageRange) -> Result<()> {
        self.task.server.peers.mem.discard(cx, self.task.memory.layout, range, Discard::Unneeded)
    }

    fn sync(&self, cx: &Context, range: PageRange) -> Result<()> {
        self.task.server.peers.mem.sync(cx, self.task.memory.layout, range)
    }

    fn thread_start(&self, _: &Context, start: ThreadStart) -> Result<Pid> {
        self.task.start_thread(start)
    }

    fn thread_end(&self, cx: &Context, stack: Option<PageRange>) -> Result<()> {
        self.task.thread.must_end.store(true, SeqCst);
        stack.map_or(Ok(()), |range| self.unmap(cx, range))
    }

    fn ids(&self, _: &Context) -> Result<(Pid, Pid)> {
        Ok((self.task.process.pid, self.task.thread.tid()))
    }

    fn set_end_word(&self, _: &Context, address: u64) -> Result<()> {
        self.task.thread.end_word.store(address, SeqCst);
        Ok(())
    }

    fn set_thread_pointer(&self, _: &Context, address: u64) -> Result<()> {
        self.task.server.peers.programs.set_thread_pointer(address)
    }

    fn give_way(&self, _: &Context) -> Result<()> {
        self.task.server.peers.programs.yield_now();
        Ok(())
    }

    fn time_used(&self, cx: &Context) -> Result<(Duration, Duration)> {
        let state = self.task.process.lock(cx);
        let usage = state.threads.iter().fold(state.usage, |sum, it| sum + self.task.usage_of(it));
        Ok((usage.user, usage.system))
    }

    fn fork(&self, _: &Context) -> Result<Pid> {
        self.task.fork()
    }

    fn exec(&self, cx: &Context, file: Handle, kept: Source, legacy: Source) -> Result<()> {
        let task = self.task;
        let _pin = task.process.lock(cx).holdings.pin(Endpoint::Fs, file)?;
        let (kept, legacy) =
            (task.array(kept, MAX_HANDLES)?, task.array(legacy, MAX_LEGACY_BYTES)?);
        match task.server.load(cx, file, b"", &legacy) {
            Ok(image) => {
                *self.successor.lock(cx) = Some((image, kept));
                Ok(())
            }
            Err(error) => {
                task.server.peers.programs.attach(Some(task.memory.space)).and(Err(error))
            }
        }
    }

    fn exit(&self, cx: &Context, end: Change) -> Result<()> {
        let (Change::Exited(_) | Change::Killed(1..=64)) = end else { return Err(Error::INVAL) };
        self.task.server.end(cx, &self.task.process, end);
        Ok(())
    }

    fn kin(&self, _: &Context) -> Result<Token> {
        Ok(self.task.process.kin)
    }

    fn signals_claim(&self, cx: &Context, claimed: u64) -> Result<()> {
        self.task.process.lock(cx).claimed = claimed;
        Ok(())
    }

    fn signals_block(&self, _: &Context, clear: u64, set: u64) -> Result<u64> {
        let blocked = &self.task.thread.blocked;
        Ok(blocked.swap(blocked.load(SeqCst) & !clear | set, SeqCst))
    }

    fn signal_take(&self, _: &Context) -> Result<Option<u8>> {
        Ok(self.task.take_signal())
    }

    fn signal(&self, _: &Context, to: Selector, signal: u8) -> Result<()> {
        self.task.signal(to, signal)
    }

    fn signal_thread(&self, _: &Context, thread: Pid, signal: u8) -> Result<()> {
        self.task.signal_thread(thread, signal)
    }

    fn queue_open(&self, _: &Context, address: u64) -> Result<()> {
        self.task.open_queue(address)
    }

    fn queue_wake(&self, _: &Context) -> Result<()> {
        self.task.queue().map(|queue| queue.wake(self.task))
    }

    fn queue_cancel(&self, _: &Context, slot: u32) -> Result<()> {
        self.task.queue()?.cancel(self.task, slot)
    }

    fn machine(&self, _: &Context) -> Result<Machine> {
        let programs = self.task.server.peers.programs;
        let clock = programs.clock_source();
        Ok(Machine {
            counter_origin: clock.origin,
            counter_scale: clock.scale,
            boot_date_ns: clock.boot_date_ns,
            cores: programs.cores() as u8,
        })
    }

    fn random(&self, cx: &Context) -> Result<[u8; 256]> {
        Ok(self.task.server.random(cx))
    }

    fn power_off(&self, cx: &Context) -> Result<()> {
        let peers = &self.task.server.peers;
        if !peers.proc.describe(cx, self.task.process.pid)?.credentials.has(Privileges::SYS_BOOT) {
            return Err(Error::PERM);
        }
        peers.programs.shut_down(Shutdown::PowerOff)
    }
}
