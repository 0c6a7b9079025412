//! Kernel paging, on one core. There is no zero page, and a blank frame is only a permit to allocate.

use super::{Model, PAGE, Page, until_unshared};
use mortise_paging::{PCache, VSpace};
use mortise_service::programs::PageFault;
use mortise_service::system::{Absent, Frame, Permissions, Rule, Sharing, Space};
use mortise_service::{AddressToken, Error, Result};
use std::sync::atomic::AtomicU64;

/// The VSpaces, and without a space the PCache. They are never revoked.
#[derive(Default)]
pub(crate) struct Published(Vec<(Option<Space>, &'static [AtomicU64])>);

impl Published {
    pub(super) fn grant(&mut self, space: Option<Space>, words: usize) -> AddressToken {
        self.0.push((space, Vec::leak((0..words).map(|_| AtomicU64::new(0)).collect())));
        AddressToken::new(self.0.len() as u32 - 1, words as u16, true)
    }

    pub(crate) fn words(&self, token: AddressToken) -> Option<&'static [AtomicU64]> {
        self.0.get(token.first_word()).map(|&(_, words)| words)
    }

    fn of<const N: usize>(&self, space: Option<Space>) -> Option<&'static [AtomicU64; N]> {
        self.0.iter().rfind(|&&(its, _)| its == space)?.1.first_chunk()
    }

    /// The bytes of `count` names.
    pub(super) fn blanks(&self, count: usize) -> impl Iterator<Item = u8> + use<> {
        std::iter::repeat_n(Frame::new(u32::MAX, 0).bits().to_ne_bytes(), count).flatten()
    }
}

impl Model {
    /// Pages the attached space by its VSpace, if `fault` is one and that can be done.
    pub(super) fn page_in(
        &mut self,
        fault @ PageFault { address, access }: PageFault,
    ) -> Option<()> {
        let space = self.attached?;
        let page = self.spaces.get(&space)?.get(&(address & !(PAGE - 1)));
        if page.is_some_and(|page| page.permissions.contains(access)) {
            return None;
        }
        let faulting = VSpace(self.published.of(Some(space))?).try_fault()?;
        let rule = faulting.rule(address)?;
        PCache(self.published.of(None)?).take()?;
        self.resolve(space, fault, rule).ok().map(|()| faulting.log(address))
    }

    pub(super) fn resolve(&mut self, space: Space, fault: PageFault, rule: Rule) -> Result<()> {
        let (address, all) =
            (fault.address & !(PAGE - 1), until_unshared(rule.permissions, Sharing::Shared));
        if !all.contains(fault.access) {
            return Err(Error::ACCES);
        }
        let writes = fault.access.contains(Permissions::WRITE);
        let frame = match self.pages(space)?.get(&address).copied() {
            Some(page) if page.permissions.contains(fault.access) => return Ok(()),
            Some(Page { frame, .. }) => match &self.frames[&frame] {
                old if writes && (old.held || old.mappings > 1) => {
                    self.allocate(&old.bytes.to_vec())?
                }
                _ => frame,
            },
            None if rule.absent == Absent::Zeros => self.allocate(&[])?,
            None => return Err(Error::NOENT),
        };
        let permissions = if writes { all } else { all - Permissions::WRITE };
        self.set(space, address, Page { frame, permissions, sharing: Sharing::Private })
    }
}
