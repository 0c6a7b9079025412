//! Who may become whom, and who may act on whom. There are no capabilities: root has them all.

use mortise_interfaces::processes::{Credentials, IdChange, IdKind, Ids};
use mortise_service::{Error, Result};

/// Linux's `(uid_t) -1`, which nobody can have.
pub const NO_ID: u32 = u32::MAX;

pub fn is_privileged(credentials: &Credentials) -> bool {
    credentials.user.effective == 0
}

fn all(id: u32) -> Ids {
    Ids { real: id, effective: id, saved: id }
}

/// Applies a request to `credentials`, or leaves them as they are.
pub fn change(credentials: &mut Credentials, kind: IdKind, change: IdChange) -> Result<()> {
    let privileged = is_privileged(credentials);
    let ids = match kind {
        IdKind::User => &mut credentials.user,
        IdKind::Group => &mut credentials.group,
    };
    let Ids { real, effective, saved } = *ids;
    let pick = |wanted: Option<u32>, present: u32, allowed: &[u32]| match wanted {
        None => Ok(present),
        Some(NO_ID) => Err(Error::INVAL),
        Some(id) if privileged || allowed.contains(&id) => Ok(id),
        Some(_) => Err(Error::PERM),
    };
    let held = [real, effective, saved];
    *ids = match change {
        IdChange::One(id) => {
            let effective = pick(Some(id), effective, &[real, saved])?;
            if privileged { all(effective) } else { Ids { real, effective, saved } }
        }
        IdChange::Two(new_real, new_effective) => {
            let saves = new_real.is_some() || new_effective.is_some_and(|id| id != real);
            let real = pick(new_real, real, &[real, effective])?;
            let effective = pick(new_effective, effective, &held)?;
            Ids { real, effective, saved: if saves { effective } else { saved } }
        }
        IdChange::Three(new_real, new_effective, new_saved) => Ids {
            real: pick(new_real, real, &held)?,
            effective: pick(new_effective, effective, &held)?,
            saved: pick(new_saved, saved, &held)?,
        },
    };
    Ok(())
}

/// Takes on the ids that a new program's file sets. The effective ids are saved in any case.
pub fn exec(credentials: &mut Credentials, user: Option<u32>, group: Option<u32>) {
    for (ids, new) in [(&mut credentials.user, user), (&mut credentials.group, group)] {
        ids.effective = new.unwrap_or(ids.effective);
        ids.saved = ids.effective;
    }
}

pub fn may_signal(sender: &Credentials, target: &Credentials) -> bool {
    let owners = [target.user.real, target.user.saved];
    is_privileged(sender)
        || owners.contains(&sender.user.real)
        || owners.contains(&sender.user.effective)
}

/// Whether `caller` may see and change the limits of another process.
pub fn may_limit(caller: &Credentials, target: &Credentials) -> bool {
    is_privileged(caller)
        || (target.user == all(caller.user.real) && target.group == all(caller.group.real))
}
