//! The shim's hold on an address space. What is in it is `mem`'s business.

mod pressure;
mod remote;

pub use pressure::{Killer, Standing};

use crate::Server;
use crate::syscalls::aio::Contexts;
use crate::task::Task;
use core::ops::Range;
use linux_raw_sys::general::RLIMIT_MEMLOCK;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::pager::{Created, Layout, Limits, Mapping, Usage};
use mortise_interfaces::processes::{Privileges, Resource};
use mortise_service::programs::PageFault;
use mortise_service::system::Space;
use mortise_service::{Context, Error, Mutex, PAGE_BYTES, Result};

/// The size of a page, for arithmetic on addresses.
pub const PAGE: u64 = PAGE_BYTES as u64;

/// Where `exec` put the parts of a program, and what it told the program.
#[derive(Default)]
pub struct Startup {
    /// The executable segments.
    pub code: Range<u64>,
    /// From the highest segment to the end of the bytes that come from the file.
    pub data: Range<u64>,
    pub heap: u64,
    /// The first stack pointer.
    pub stack: u64,
    /// The strings of the arguments.
    pub arguments: Range<u64>,
    /// The strings of the environment.
    pub environment: Range<u64>,
    /// The auxiliary vector, with its last entry.
    pub auxiliary: Vec<u8>,
    /// The vDSO's image.
    #[cfg(target_arch = "aarch64")]
    pub vdso: u64,
}

/// An address space. A reference that may be the last must end in [`AddressSpace::release`].
pub struct AddressSpace {
    layout: Layout,
    space: Space,
    /// Its lock is taken last.
    startup: Mutex<Arc<Startup>>,
    pub contexts: Contexts,
}

impl AddressSpace {
    /// An address space with nothing in it.
    pub fn new(shim: &Server, cx: &Context) -> Result<Arc<Self>> {
        let startup = Arc::new(Startup::default())?;
        Self::adopt(shim, cx, shim.peers.mem.create(cx)?, startup)
    }

    /// A copy, for a child.
    pub fn fork(&self, task: &Task) -> Result<Arc<Self>> {
        let created = task.shim.peers.mem.fork(&task.cx, self.layout)?;
        Self::adopt(task.shim, &task.cx, created, self.startup(&task.cx))
    }

    fn adopt(
        shim: &Server,
        cx: &Context,
        Created { layout, space }: Created,
        startup: Arc<Startup>,
    ) -> Result<Arc<Self>> {
        Arc::new(Self {
            layout,
            space,
            startup: Mutex::new(startup),
            contexts: Contexts::default(),
        })
        .or_else(|error| shim.peers.mem.destroy(cx, layout).and(Err(error.into())))
    }

    /// Gives up a reference, and ends the address space if it was the last.
    pub fn release(this: Arc<Self>, shim: &Server, cx: &Context) {
        if let Some(last) = Arc::into_inner(this) {
            // It fails only with `mem`, and then so does the system.
            let _ = shim.peers.mem.destroy(cx, last.layout);
        }
    }

    /// Its name in calls to `mem`.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Makes it the one that the current thread runs in.
    pub fn attach(&self, task: &Task) -> Result<()> {
        task.shim.peers.programs.attach(Some(self.space))
    }

    /// Makes the access possible, growing the stack if that is what it takes. It fails with
    /// `FAULT` where nothing is mapped, `ACCES` where the mapping forbids the access, `NOMEM` when
    /// the task is to die for lack of memory, and otherwise for a bus error.
    pub fn fault(&self, task: &Task, PageFault { address, access }: PageFault) -> Result<()> {
        let (cx, mem) = (&task.cx, task.shim.peers.mem);
        task.with_room(|| match mem.fault(cx, self.layout, address, access) {
            Err(Error::FAULT) => {
                mem.grow_stack(cx, self.layout, address, task.memory_limits())?;
                mem.fault(cx, self.layout, address, access)
            }
            result => result,
        })
    }

    pub fn usage(&self, task: &Task) -> Result<Usage> {
        task.shim.peers.mem.usage(&task.cx, self.layout)
    }

    /// How its program began.
    pub fn startup(&self, cx: &Context) -> Arc<Startup> {
        self.startup.lock(cx).clone()
    }

    pub fn set_startup(&self, cx: &Context, startup: Startup) -> Result<()> {
        *self.startup.lock(cx) = Arc::new(startup)?;
        Ok(())
    }

    /// The code to which a handler returns unless it brings its own.
    #[cfg(target_arch = "aarch64")]
    pub fn sigreturn_address(&self, cx: &Context) -> u64 {
        self.startup.lock(cx).vdso + mortise_vdso::SIGRETURN_OFFSET
    }
}

impl Task {
    /// How large the task may make its address space.
    pub fn memory_limits(&self) -> Limits {
        let locked_bytes = self.process.limit(Resource(RLIMIT_MEMLOCK));
        Limits {
            mapped_bytes: self.process.limit(Resource::ADDRESS_BYTES),
            data_bytes: self.process.limit(Resource::DATA_BYTES),
            locked_bytes: self.require(Privileges::IPC_LOCK).map_or(locked_bytes, |()| u64::MAX),
            stack_bytes: self.process.limit(Resource::STACK_BYTES),
        }
    }

    /// Adds a mapping to the task's address space, and returns its address.
    pub fn map(&self, mapping: Mapping) -> Result<u64> {
        self.shim.peers.mem.map(&self.cx, self.memory.layout(), mapping, self.memory_limits())
    }
}
