//! The bridge of character devices. Linux works on a copy of what a program lends.

use crate::Server;
use core::fmt::Write;
use mortise_container_ffi::{self as ffi, Linux, Task};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::characters::{Characters, DeviceNode};
use mortise_interfaces::files::DeviceNumber;
use mortise_interfaces::stream::{Opened, Position, Seek, Stream};
use mortise_service::system::UnitId;
use mortise_service::{
    Context, Error, Handle, HandleTable, Mutex, Result, Short, Sink, Source, Token,
};

/// The most that one read or write moves.
const MAX_TRANSFER_BYTES: usize = 64 << 10;
/// Plus its unit, the major number of each device of a container's that has no fixed one.
const FIRST_OWN_MAJOR: u32 = 512;

pub struct State {
    /// Each with its number in the container.
    nodes: Vec<(DeviceNode, DeviceNumber)>,
    files: HandleTable<Mutex<File>>,
}

struct File {
    /// `None` once it is closed.
    open: Option<ffi::File>,
    token: Token,
    /// What the device has given, and an absent page has kept from the program.
    unread: Vec<u8>,
}

/// Whether Linux chose `number` when the driver started, so that another container may have it too.
fn is_dynamic(DeviceNumber { major, minor }: DeviceNumber) -> bool {
    const MISCELLANEOUS: u32 = 10;
    matches!((major, minor), (234..=254 | 384..=511, _) | (MISCELLANEOUS, 64..=127 | 256..))
}

impl State {
    pub fn new(cx: &Context) -> Self {
        Self { nodes: Vec::new(), files: HandleTable::new(cx) }
    }

    pub fn list(&mut self, cx: &Context, linux: &Linux) -> Result<()> {
        let UnitId(unit) = cx.unit();
        let found =
            linux.task(cx, |task| Ok(Vec::collect((0..).map_while(|it| task.node(it)))?))?;
        for (minor, node) in (0..).zip(found.iter().filter(|node| !node.name().is_empty())) {
            let own = DeviceNumber { major: FIRST_OWN_MAJOR + u32::from(unit), minor };
            let number = if is_dynamic(node.number()) { own } else { node.number() };
            let mut listed_in = Short::default();
            write!(listed_in, "class/{}", node.subsystem().escape_ascii())?;
            let shown = DeviceNode { name: Short::new(node.name()), listed_in, number };
            self.nodes.push((shown, node.number()))?;
        }
        Ok(())
    }
}

fn zeros(bytes: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    Ok(buffer.resize_with(bytes, || 0).map(|()| buffer)?)
}

impl Server {
    fn on_file<T>(
        &self,
        cx: &Context,
        file: &File,
        work: impl FnOnce(&Task, &ffi::File) -> Result<T>,
    ) -> Result<T> {
        let open = file.open.as_ref().ok_or(Error::BADF)?;
        self.linux()?.task(cx, |task| work(task, open))
    }
}

impl Characters for Server {
    fn node(&self, _: &Context, index: usize) -> Result<Option<DeviceNode>> {
        Ok(self.characters.nodes.get(index).map(|(node, _)| *node))
    }

    fn open(&self, cx: &Context, number: DeviceNumber) -> Result<Opened> {
        let mut nodes = self.characters.nodes.iter();
        let &(_, inner) = nodes.find(|(node, _)| node.number == number).ok_or(Error::NXIO)?;
        let (linux, token) = (self.linux()?, cx.token_new()?);
        let file = Arc::new(Mutex::new(File { open: None, token, unread: Vec::new() }));
        let handle =
            file.clone().map_err(Error::from).and_then(|it| self.characters.files.insert(cx, it));
        let handle = handle.inspect_err(|_| cx.token_free(token))?;
        let opened = linux.task(cx, |task| task.open(inner, token));
        let (open, publishes) = opened.inspect_err(|_| _ = self.close(cx, handle))?;
        file?.lock(cx).open = Some(open);
        Ok(Opened { handle, token: publishes.then_some(token) })
    }

    fn open_by_request(&self, _: &Context, _: Handle, _: u32, _: Source<'_>) -> Result<Opened> {
        Err(Error::NOTTY)
    }
}

impl Stream for Server {
    fn read(&self, cx: &Context, file: Handle, _: Position, into: Sink<'_>) -> Result<usize> {
        let file = self.characters.files.get(cx, file)?;
        let mut file = file.lock(cx);
        if file.unread.is_empty() {
            let mut buffer = zeros(into.len().min(MAX_TRANSFER_BYTES))?;
            let count = self.on_file(cx, &file, |task, open| task.read(open, &mut buffer))?;
            buffer.truncate(count);
            file.unread = buffer;
        }
        match (into.len().min(file.unread.len()), cx.copy(into, &file.unread[..])) {
            (1.., 0) => Err(Error::FAULT),
            (_, count) => Ok(file.unread.drain(..count).count()),
        }
    }

    fn write(&self, cx: &Context, file: Handle, _: Position, from: Source<'_>) -> Result<usize> {
        let mut buffer = zeros(from.len().min(MAX_TRANSFER_BYTES))?;
        // Many devices take a write for a message, so none is given part of one.
        cx.copy_all(&mut buffer[..], from.take(MAX_TRANSFER_BYTES))?;
        let file = self.characters.files.get(cx, file)?;
        self.on_file(cx, &file.lock(cx), |task, open| task.write(open, &mut buffer))
    }

    fn seek(&self, _: &Context, _: Handle, _: Seek) -> Result<u64> {
        Err(Error::SPIPE)
    }

    fn control(
        &self,
        cx: &Context,
        file: Handle,
        request: u32,
        value: u64,
        input: Source<'_>,
        output: Sink<'_>,
    ) -> Result<u64> {
        let mut contents = zeros(input.len().max(output.len()))?;
        // The argument may be no address at all. If it is one, the driver fails as this copy did.
        if cx.copy_all(&mut contents[..], input).is_err() {
            contents.clear();
        }
        let file = self.characters.files.get(cx, file)?;
        let control = |task: &Task, open: &_| task.control(open, request, value, &mut contents);
        let (answer, stored) = self.on_file(cx, &file.lock(cx), control)?;
        let changed = &contents[..stored.min(output.len())];
        cx.copy_all(output, changed).map(|()| answer as u64)
    }

    fn close(&self, cx: &Context, file: Handle) -> Result<()> {
        let file = self.characters.files.remove(cx, file)?;
        let mut file = file.lock(cx);
        let closed = self.linux()?.task(cx, |task| {
            file.open.take().into_iter().for_each(|open| task.close(open));
            Ok(())
        });
        cx.token_free(file.token);
        closed
    }
}
