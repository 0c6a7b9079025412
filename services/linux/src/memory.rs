//! The shim's hold on an address space. What is in it is `mem`'s business.

use crate::Server;
use crate::task::Task;
use mortise_fallible::Arc;
use mortise_interfaces::pager::{Created, Layout, Usage};
use mortise_interfaces::processes::Resource;
use mortise_service::programs::PageFault;
use mortise_service::system::Space;
use mortise_service::{Context, Error, PAGE_BYTES, Result};

/// The size of a page, for arithmetic on addresses.
pub const PAGE: u64 = PAGE_BYTES as u64;

/// The last page, above the stack. On AArch64 it holds the code to which signal handlers return.
pub const SIGRETURN_ADDRESS: u64 = Space::END - PAGE;

/// An address space. A reference that may be the last must end in [`AddressSpace::release`].
pub struct AddressSpace {
    layout: Layout,
    space: Space,
}

impl AddressSpace {
    /// An address space with nothing in it.
    pub fn new(shim: &Server, cx: &Context) -> Result<Arc<Self>> {
        Self::adopt(shim, cx, shim.peers.mem.create(cx)?)
    }

    /// A copy, for a child.
    pub fn fork(&self, task: &Task) -> Result<Arc<Self>> {
        Self::adopt(task.shim, &task.cx, task.shim.peers.mem.fork(&task.cx, self.layout)?)
    }

    fn adopt(shim: &Server, cx: &Context, Created { layout, space }: Created) -> Result<Arc<Self>> {
        Arc::new(Self { layout, space })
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
    /// memory has run out, and otherwise for a bus error.
    pub fn fault(&self, task: &Task, PageFault { address, access }: PageFault) -> Result<()> {
        let (cx, mem) = (&task.cx, task.shim.peers.mem);
        match mem.fault(cx, self.layout, address, access) {
            Err(Error::FAULT) => {
                mem.grow_stack(
                    cx,
                    self.layout,
                    address,
                    task.process.limit(Resource::STACK_BYTES),
                )?;
                mem.fault(cx, self.layout, address, access)
            }
            result => result,
        }
    }

    pub fn usage(&self, task: &Task) -> Result<Usage> {
        task.shim.peers.mem.usage(&task.cx, self.layout)
    }
}
