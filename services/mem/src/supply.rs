//! Where pages come from: the page cache, the machine's free frames, and two frames of `mem`'s own.

use crate::allowance::Allowance;
use crate::region::{Origin, PAGE, Region};
use mortise_interfaces::pager::{CommonPage, Contents, Mapping};
use mortise_interfaces::pages::{Pages, Stores};
use mortise_service::system::{Frame, Permissions, Sharing};
use mortise_service::{Context, Error, Result};

/// How many frames the page cache is asked to give up at a time.
const RECLAIM_FRAMES: u64 = 256;

pub struct Supply {
    pub files: &'static dyn Pages,
    pub frames: Allowance,
    common: [Frame; 2],
}

/// Checks that `pages` from `first_page` have offsets that an `off_t` can hold.
pub fn check_offsets(first_page: u64, pages: u64) -> Result<()> {
    let fits = first_page.saturating_add(pages) <= i64::MAX.cast_unsigned() / PAGE;
    fits.then_some(()).ok_or(Error::OVERFLOW)
}

impl Supply {
    pub fn new(cx: &Context, files: &'static dyn Pages) -> Result<Self> {
        let common = [cx.frame_new()?, cx.frame_new()?];
        Ok(Self { files, frames: Allowance::new(cx), common })
    }

    pub fn common(&self, page: CommonPage) -> Frame {
        self.common[page as usize]
    }

    /// Lets a request take a few frames, or fails with `NOMEM` once the page cache has no more to
    /// give up. It may wait for a disk, so no address space is locked.
    pub fn admit(&self, cx: &Context) -> Result<()> {
        while self.frames.admit(cx).is_err() {
            if self.files.reclaim(cx, RECLAIM_FRAMES)? == 0 {
                // Another thread may have just taken the cache's last pages, and freed them.
                return self.frames.admit(cx);
            }
        }
        Ok(())
    }

    /// Gets hold of what `mapping` is to show.
    pub fn origin(&self, cx: &Context, mapping: &Mapping) -> Result<Origin> {
        let (files, pages) = (self.files, mapping.bytes / PAGE);
        let is_shared = mapping.sharing == Sharing::Shared;
        let may_be_filled = is_shared || mapping.permissions.contains(Permissions::WRITE);
        if mapping.contents == Contents::Zeros && may_be_filled {
            self.frames.promise(pages)?;
        }
        match mapping.contents {
            Contents::Zeros | Contents::SparseZeros if is_shared => {
                Origin::cache(cx, files, files.retain_anonymous(cx, mapping.bytes)?, 0)
            }
            Contents::Zeros | Contents::SparseZeros => Ok(Origin::Zeros),
            Contents::Stack if !is_shared => Ok(Origin::Stack),
            Contents::Common(page) if !is_shared && pages == 1 => Ok(Origin::Common(page)),
            Contents::Stack | Contents::Common(_) => Err(Error::INVAL),
            Contents::File { file, first_page } => {
                check_offsets(first_page, pages)?;
                let writes = is_shared && mapping.ceiling.contains(Permissions::WRITE);
                let stores = if writes { Stores::Shared } else { Stores::Never };
                Origin::cache(cx, files, files.retain(cx, file, stores)?, first_page)
            }
        }
    }

    /// Lets go of what `region` shows.
    pub fn release(&self, cx: &Context, region: Region) {
        region.origin.release(cx, self.files);
    }
}
