//! Which core a thread should run on. It goes by hints, read without a lock.

use super::entity::Entity;
use crate::cpu::{self, Core};
use core::sync::atomic::Ordering::Relaxed;

/// Claims a core that has nothing to do.
#[inline]
fn claim_idle(core: &Core) -> bool {
    core.idle.load(Relaxed) && core.idle.swap(false, Relaxed)
}

/// A better core than `home` for a thread that is waking: an idle one, one that it would take from
/// a less urgent thread, or one with a shorter queue.
#[inline]
pub fn for_waking(entity: &Entity, home: &Core) -> Option<&'static Core> {
    let may_stay = entity.may_run_on(home.index);
    if may_stay && (claim_idle(home) || cpu::online().len() == 1) {
        return None;
    }
    let allowed = || cpu::online().iter().filter(|core| entity.may_run_on(core.index));
    let (level, queue) = (|it: &Core| it.level.load(Relaxed), |it: &Core| it.waiting.load(Relaxed));
    allowed().find(|core| claim_idle(core)).or_else(|| match entity.level() {
        0 => {
            allowed().find(|core| !may_stay || (level(core) == 0 && queue(core) + 1 < queue(home)))
        }
        own if may_stay && own > level(home) => None,
        _ => allowed().min_by_key(|core| (level(core), core.index != home.index)),
    })
}

/// A core that a thread which waits on `home`, whose fair threads weigh `load`, should move to: one
/// where it would run at once, or else one where it would leave the loads more even.
pub fn for_waiting(entity: &Entity, home: &Core, load: u64) -> Option<&'static Core> {
    let others = cpu::online().iter().filter(|core| core.index != home.index);
    let others = others.filter(|core| entity.may_run_on(core.index));
    let best = others.min_by_key(|core| (core.level.load(Relaxed), core.load.load(Relaxed)))?;
    let is_better = match (entity.level(), best.level.load(Relaxed)) {
        (0, 0) if home.level.load(Relaxed) == 0 => best.load.load(Relaxed) + entity.weight() < load,
        (own, theirs) => theirs < own.max(1) && own <= home.level.load(Relaxed),
    };
    is_better.then_some(best)
}
