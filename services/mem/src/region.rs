//! A region: a run of pages that are alike.

use mortise_fallible::Arc;
use mortise_interfaces::pager::{CommonPage, Traits};
use mortise_interfaces::pages::{Backing, Pages};
use mortise_service::system::{Absent, PageRange, Permissions, Rule, Sharing};
use mortise_service::{Context, PAGE_BYTES, Result};

/// The size of a page, for arithmetic on addresses.
pub const PAGE: u64 = PAGE_BYTES as u64;

/// The room that is kept clear below a stack, so that a large frame cannot step over it.
pub const STACK_GAP_BYTES: u64 = 1 << 20;

/// Where a region's pages come from.
#[derive(Clone, Debug)]
pub enum Origin {
    Zeros,
    /// Zeros, in a region that grows downwards.
    Stack,
    Common(CommonPage),
    /// The page cache. Regions that splits and forks made of one mapping share its `backing`.
    Cache {
        backing: Arc<Backing>,
        first_page: u64,
    },
}

impl Origin {
    /// Takes charge of `backing`, which is released if that fails.
    pub fn cache(
        cx: &Context,
        files: &dyn Pages,
        backing: Backing,
        first_page: u64,
    ) -> Result<Self> {
        match Arc::new(backing) {
            Ok(backing) => Ok(Self::Cache { backing, first_page }),
            Err(error) => files.release(cx, backing).and(Err(error.into())),
        }
    }

    /// Lets go of the contents. Dropping does as well only while another region shares them.
    pub fn release(self, cx: &Context, files: &dyn Pages) {
        if let Self::Cache { backing, .. } = self
            && let Some(backing) = Arc::into_inner(backing)
            && let Err(error) = files.release(cx, backing)
        {
            cx.log("mem", format_args!("fs did not take back {backing:?}: {error}"));
        }
    }
}

/// Whole pages, at least one, from `start` up to `end`.
#[derive(Clone, Debug)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub permissions: Permissions,
    /// The most that `permissions` may be.
    pub ceiling: Permissions,
    pub sharing: Sharing,
    pub traits: Traits,
    /// Whether the page tables may hold anything for it, once the OPLog has been read.
    pub touched: bool,
    pub origin: Origin,
}

impl Region {
    /// Private zeros that can be read and written.
    pub fn zeros(PageRange { start, end }: PageRange) -> Self {
        Self {
            start,
            end,
            permissions: Permissions::READ | Permissions::WRITE,
            ceiling: Permissions::all(),
            sharing: Sharing::Private,
            traits: Traits::empty(),
            touched: false,
            origin: Origin::Zeros,
        }
    }

    pub fn range(&self) -> PageRange {
        PageRange { start: self.start, end: self.end }
    }

    pub fn is_private_zeros(&self) -> bool {
        matches!(self.origin, Origin::Zeros | Origin::Stack)
    }

    /// Whether its pages are to be brought in before they are touched.
    pub fn is_eager(&self) -> bool {
        self.traits & Traits::LOCKING == Traits::LOCKED
    }

    pub fn pages(&self) -> u64 {
        (self.end - self.start) / PAGE
    }

    pub fn is_stack(&self) -> bool {
        matches!(self.origin, Origin::Stack)
    }

    /// The highest end of a mapping that is placed below this region.
    pub fn floor(&self) -> u64 {
        if self.is_stack() { self.start.saturating_sub(STACK_GAP_BYTES) } else { self.start }
    }

    pub fn allows(&self, access: Permissions) -> bool {
        self.permissions.allow(access)
    }

    /// How the kernel resolves a fault on it, if it can resolve any.
    pub fn rule(&self) -> Option<Rule> {
        let copies = self.sharing == Sharing::Private && self.allows(Permissions::WRITE);
        let absent = if self.is_private_zeros() { Absent::Zeros } else { Absent::Elsewhere };
        let fills = absent == Absent::Zeros && !self.permissions.is_empty();
        (copies || fills).then_some(Rule { permissions: self.permissions, absent })
    }

    /// The part of it that lies in `range`, which starts below its end.
    pub fn part(&self, range: PageRange) -> Self {
        let (start, end) = (self.start.max(range.start), self.end.min(range.end));
        let mut part = Self { start, end, ..self.clone() };
        if let Origin::Cache { first_page, .. } = &mut part.origin {
            *first_page += (start - self.start) / PAGE;
        }
        part
    }

    /// Whether it still shows, at the same addresses, the pages of the cache that `part` does.
    pub fn includes(&self, part: &Self) -> bool {
        let (
            Origin::Cache { backing, first_page },
            Origin::Cache { backing: part_backing, first_page: part_page },
        ) = (&self.origin, &part.origin)
        else {
            return false;
        };
        (self.start <= part.start && part.end <= self.end)
            && Arc::ptr_eq(backing, part_backing)
            && first_page + (part.start - self.start) / PAGE == *part_page
    }

    /// One region of this and `next`, in which it continues.
    pub fn join(self, next: Self) -> Self {
        Self { end: next.end, touched: self.touched || next.touched, ..self }
    }

    /// Whether `next` carries on where this region ends, so that the two can be one.
    pub fn continues_in(&self, next: &Self) -> bool {
        let same_contents = match (&self.origin, &next.origin) {
            (Origin::Zeros, Origin::Zeros) | (Origin::Stack, Origin::Stack) => true,
            (
                Origin::Cache { backing, first_page },
                Origin::Cache { backing: next_backing, first_page: next_page },
            ) => Arc::ptr_eq(backing, next_backing) && first_page + self.pages() == *next_page,
            _ => false,
        };
        same_contents
            && (self.end, self.permissions, self.ceiling, self.sharing, self.traits)
                == (next.start, next.permissions, next.ceiling, next.sharing, next.traits)
    }
}
