//! A region: a run of pages that are alike.

use mortise_fallible::Arc;
use mortise_interfaces::pager::{CommonPage, Traits};
use mortise_interfaces::pages::{Backing, Pages};
use mortise_service::system::{PageRange, Permissions, Sharing};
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

/// What the page tables may hold for a region. It is only ever used to save work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entries {
    /// Nothing, because the region has never allowed an access.
    None,
    /// Pages that, if they are zeros, have all the region's permissions.
    Full,
    /// Also pages that are read-only until a store faults.
    Restricted,
}

impl Entries {
    /// Those of a new region.
    pub fn new(permissions: Permissions) -> Self {
        if permissions.is_empty() { Self::None } else { Self::Full }
    }

    /// Notes that the pages have become read-only.
    pub fn restrict(&mut self) {
        if *self == Self::Full {
            *self = Self::Restricted;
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
    pub entries: Entries,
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
            entries: Entries::Full,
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
        // Neither processor has pages that can be written or run but not read.
        !self.permissions.is_empty() && (self.permissions | Permissions::READ).contains(access)
    }

    pub fn protect(&mut self, permissions: Permissions) {
        if !(self.permissions & permissions).contains(Permissions::WRITE) {
            self.entries.restrict();
        }
        self.entries = self.entries.max(Entries::new(permissions));
        self.permissions = permissions;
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
        Self { end: next.end, entries: self.entries.max(next.entries), ..self }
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
