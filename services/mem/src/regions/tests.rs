//! Regions against a model that keeps each page by itself.

use super::*;
use crate::region::Origin;
use mortise_fallible::Arc;
use mortise_interfaces::pages::Backing;
use mortise_service::Wire;
use mortise_service::system::Permissions;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PAGES: u64 = 128;

/// A page's permissions, and which page of the file it shows, if any.
type Page = Option<(Permissions, Option<u64>)>;

fn range(first: u64, end: u64) -> PageRange {
    PageRange { start: LOWEST_ADDRESS + first * PAGE, end: LOWEST_ADDRESS + end * PAGE }
}

fn page(regions: &Regions, number: u64) -> Page {
    let address = range(number, number).start;
    let region = regions.at(address)?;
    let shown = match region.origin {
        Origin::Cache { first_page, .. } => Some(first_page + (address - region.start) / PAGE),
        _ => None,
    };
    Some((region.permissions, shown))
}

fn put(regions: &mut Regions, region: Region) -> Result<()> {
    let range = PageRange { start: region.start, end: region.end };
    regions.edit(range, Fate::Replaced).map(|edit| edit.replace(Some(region), drop))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn edits_agree_with_the_model_and_leave_the_fewest_regions(
        steps in prop::collection::vec((0..4, 0..PAGES, 1..12u64, 0..3u8), 1..100),
    ) {
        let backing = Arc::new(Backing::take(&[0]).unwrap()).unwrap();
        let (mut regions, mut model) = (Regions::EMPTY, [None; PAGES as usize]);
        for (kind, first, count, bits) in steps {
            let end = PAGES.min(first + count);
            let (range, permissions) = (range(first, end), Permissions::from_bits_retain(bits));
            let pages: &mut [Page] = &mut model[first as usize..end as usize];
            prop_assert_eq!(regions.cover(range), pages.iter().all(Option::is_some));
            prop_assert_eq!(regions.have_room(range), pages.iter().all(Option::is_none));
            let zeros = Region { permissions, ..Region::zeros(range) };
            match kind {
                0 => {
                    put(&mut regions, zeros).unwrap();
                    pages.fill(Some((permissions, None)));
                }
                1 => {
                    let first_page = first + u64::from(bits & 1);
                    let origin = Origin::Cache { backing: backing.clone(), first_page };
                    put(&mut regions, Region { origin, ..zeros }).unwrap();
                    for (page, shown) in pages.iter_mut().zip(first_page..) {
                        *page = Some((permissions, Some(shown)));
                    }
                }
                2 if regions.cover(range) => {
                    regions.edit(range, Fate::Altered).unwrap().alter(|region| region.permissions = permissions);
                    pages.iter_mut().flatten().for_each(|page| page.0 = permissions);
                }
                _ => {
                    regions.edit(range, Fate::Removed).unwrap().replace(None, drop);
                    pages.fill(None);
                }
            }

            prop_assert!((0..PAGES).map(|number| page(&regions, number)).eq(model));
            let joined = |pair: &[Page]| {
                pair[0].is_some() && pair[1] == pair[0].map(|(may, at)| (may, at.map(|at| at + 1)))
            };
            let runs = model.iter().flatten().count() - model.windows(2).filter(|w| joined(w)).count();
            prop_assert_eq!(regions.tree.len(), runs);
            prop_assert!(regions.tree.is_balanced());
            prop_assert_eq!(regions.sizes(), regions.parts(self::range(0, PAGES)).sum());

            let is_free = |pages: &[Page]| pages.iter().all(Option::is_none);
            let room = model[..end as usize].windows(count as usize).rposition(is_free);
            let room = room.map(|number| LOWEST_ADDRESS + number as u64 * PAGE);
            prop_assert_eq!(regions.highest_room(count * PAGE, range.end), room);
        }
    }
}

#[test]
fn at_the_limit_regions_can_shrink_and_go_but_not_multiply() {
    let mut regions = Regions::EMPTY;
    let nth = |index: u64| Region::zeros(range(4 * index, 4 * index + 3));
    (0..MAX_REGIONS as u64).for_each(|index| put(&mut regions, nth(index)).unwrap());
    assert!(regions.tree.is_balanced());
    assert_eq!(put(&mut regions, nth(MAX_REGIONS as u64)), Err(Error::NOMEM));
    assert!(regions.edit(range(1, 2), Fate::Removed).is_err());
    assert!(regions.edit(range(0, 1), Fate::Altered).is_err());
    regions.edit(range(0, 1), Fate::Removed).unwrap().replace(None, drop);
    regions.edit(range(0, 3), Fate::Removed).unwrap().replace(None, drop);
    assert_eq!(put(&mut regions, nth(MAX_REGIONS as u64)), Ok(()));
}
