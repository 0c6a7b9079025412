//! Where pages come from: the page cache, the machine's free frames, and two frames of `mem`'s own.

use crate::region::{Origin, PAGE, Region};
use crate::stock::Stock;
use mortise_interfaces::pager::{CommonPage, Contents, Mapping, Relief};
use mortise_interfaces::pages::{Pages, Stores};
use mortise_service::system::{Account, Frame, Permissions, Sharing};
use mortise_service::{Context, Error, Result};

/// How many frames the page cache is asked to give up at a time.
const RECLAIM_FRAMES: u64 = 256;
/// Fewer than this are no relief: they may be just the code that the programs have to read again.
const LEAST_RECLAIMED_FRAMES: u64 = 32;

/// More frames than one request needs at a time, unless it is the fork of a large program.
const REQUEST_FRAMES: u64 = 64;

/// Programs are refused this fraction of the machine, within the bounds below. Services' heaps and
/// stacks can then still grow, if only to clean up after the program that is killed.
const RESERVE_DIVISOR: u64 = 32;
const LEAST_RESERVE_FRAMES: u64 = 256;
const MOST_RESERVE_FRAMES: u64 = 4096;

pub struct Supply {
    pub files: &'static dyn Pages,
    pub stock: Stock,
    total_frames: u64,
    reserve_frames: u64,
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
        let total_frames = cx.frame_counts().total;
        let reserve_frames =
            (total_frames / RESERVE_DIVISOR).clamp(LEAST_RESERVE_FRAMES, MOST_RESERVE_FRAMES);
        cx.frames_reserve(reserve_frames)?;
        let stock = Stock::new(cx, total_frames)?;
        Ok(Self { files, stock, total_frames, reserve_frames, common })
    }

    pub fn common(&self, page: CommonPage) -> Frame {
        self.common[page as usize]
    }

    /// Refuses a promise of memory that could never be kept, as Linux does by default.
    pub fn promise(&self, pages: u64) -> Result<()> {
        if pages <= self.total_frames { Ok(()) } else { Err(Error::NOMEM) }
    }

    /// The lowest account, from `account` up, that has next to no room left.
    fn shortage(&self, cx: &Context, mut account: Account) -> Result<Option<Account>> {
        for _ in 0..Account::MAX_DEPTH {
            if account == Account::ROOT {
                break;
            }
            let balance = cx.account_balance(account)?;
            if balance.limit.saturating_sub(balance.used) < REQUEST_FRAMES {
                return Ok(Some(account));
            }
            account = balance.parent;
        }
        let unusable = self.reserve_frames + self.stock.most_frames();
        Ok((cx.frame_counts().free < unusable + REQUEST_FRAMES).then_some(Account::ROOT))
    }

    /// Has the page cache make room on `account`, if that has none. It may wait for a disk, so no
    /// address space is locked.
    pub fn relieve(&self, cx: &Context, account: Account) -> Result<Relief> {
        let mut relief = Relief::Needless;
        while let Some(short) = self.shortage(cx, account)? {
            if self.files.reclaim(cx, RECLAIM_FRAMES)? < LEAST_RECLAIMED_FRAMES {
                return Ok(Relief::Exhausted(short));
            }
            relief = Relief::Reclaimed;
        }
        Ok(relief)
    }

    /// Gets hold of what `mapping` is to show.
    pub fn origin(&self, cx: &Context, mapping: &Mapping) -> Result<Origin> {
        let (files, pages) = (self.files, mapping.bytes / PAGE);
        let is_shared = mapping.sharing == Sharing::Shared;
        let may_be_filled = is_shared || mapping.permissions.contains(Permissions::WRITE);
        if mapping.contents == Contents::Zeros && may_be_filled {
            self.promise(pages)?;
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
