//! Who may become whom, and who may act on whom. Files carry no capabilities, so privileges come
//! from being root and from the ambient set alone.

use mortise_interfaces::processes::{
    Credentials, IdChange, IdKind, Ids, PrivilegeChange, PrivilegeSets, Privileges, SecureBits,
};
use mortise_service::{Error, Result};

/// Linux's `(uid_t) -1`, which nobody can have.
pub const NO_ID: u32 = u32::MAX;

fn all(id: u32) -> Ids {
    Ids { real: id, effective: id, saved: id }
}

/// Applies a request to `credentials`, or leaves them as they are.
pub fn change(credentials: &mut Credentials, kind: IdKind, change: IdChange) -> Result<()> {
    let old = *credentials;
    let (ids, file_id, privileged) = match kind {
        IdKind::User => {
            (&mut credentials.user, &mut credentials.file_user, old.has(Privileges::SETUID))
        }
        IdKind::Group => {
            (&mut credentials.group, &mut credentials.file_group, old.has(Privileges::SETGID))
        }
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
        IdChange::Files(id) => {
            *file_id = pick(Some(id), *file_id, &[real, effective, saved, *file_id])?;
            follow_file_user(credentials, old.file_user);
            return Ok(());
        }
    };
    *file_id = ids.effective;
    follow_user(credentials, old.user);
    Ok(())
}

/// Gives privileges to a thread that has become root, and takes them from one that has ceased to be.
fn follow_user(credentials: &mut Credentials, old: Ids) {
    let Credentials { user, privileges, ambient, secure_bits, .. } = credentials;
    if secure_bits.contains(SecureBits::NO_FIXUP) {
        return;
    }
    let has_root = |ids: Ids| [ids.real, ids.effective, ids.saved].contains(&0);
    if has_root(old) && !has_root(*user) {
        *ambient = Privileges::empty();
        if !secure_bits.contains(SecureBits::KEEP) {
            (privileges.permitted, privileges.effective) = Default::default();
        }
    }
    match (old.effective, user.effective) {
        (0, 1..) => privileges.effective = Privileges::empty(),
        (1.., 0) => privileges.effective = privileges.permitted,
        _ => {}
    }
}

fn follow_file_user(credentials: &mut Credentials, old: u32) {
    let sets = &mut credentials.privileges;
    match (old, credentials.file_user) {
        _ if credentials.secure_bits.contains(SecureBits::NO_FIXUP) => {}
        (0, 1..) => sets.effective -= Privileges::FILES,
        (1.., 0) => sets.effective |= sets.permitted & Privileges::FILES,
        _ => {}
    }
}

fn require(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::PERM) }
}

/// Applies a request to `credentials`, or leaves them as they are.
pub fn change_privileges(credentials: &mut Credentials, change: PrivilegeChange) -> Result<()> {
    let Credentials { privileges: old, bounding, secure_bits, .. } = *credentials;
    let is_master = credentials.has(Privileges::SETPCAP);
    let locks = secure_bits & SecureBits::LOCKS;
    let locked = locks | SecureBits::from_bits_retain(locks.bits() >> 1);
    match change {
        PrivilegeChange::Sets(new) => {
            let obtainable = if is_master { bounding } else { bounding & old.permitted };
            require((old.inheritable | obtainable).contains(new.inheritable))?;
            require(
                old.permitted.contains(new.permitted) && new.permitted.contains(new.effective),
            )?;
            credentials.privileges = new;
            credentials.ambient &= new.permitted & new.inheritable;
        }
        PrivilegeChange::Unbound(set) => {
            require(is_master)?;
            credentials.bounding -= set;
        }
        PrivilegeChange::RaiseAmbient(set) => {
            require((old.permitted & old.inheritable).contains(set))?;
            require(!secure_bits.contains(SecureBits::NO_AMBIENT))?;
            credentials.ambient |= set;
        }
        PrivilegeChange::LowerAmbient(set) => credentials.ambient -= set,
        PrivilegeChange::Secure(new) => {
            require(is_master && SecureBits::all().contains(new))?;
            require(!locked.intersects(new ^ secure_bits))?;
            credentials.secure_bits = new;
        }
        PrivilegeChange::Keep(keeps) => {
            require(!locked.contains(SecureBits::KEEP))?;
            credentials.secure_bits.set(SecureBits::KEEP, keeps);
        }
        PrivilegeChange::GainNothing => credentials.gains_nothing = true,
    }
    Ok(())
}

/// Takes on the ids that a new program's file sets, and the privileges that go with them. The
/// effective ids are saved in any case.
pub fn exec(credentials: &mut Credentials, user: Option<u32>, group: Option<u32>) {
    let old = *credentials;
    for (ids, new) in [(&mut credentials.user, user), (&mut credentials.group, group)] {
        ids.effective = new.filter(|_| !old.gains_nothing).unwrap_or(ids.effective);
        ids.saved = ids.effective;
    }
    let Credentials { user, group, .. } = *credentials;
    (credentials.file_user, credentials.file_group) = (user.effective, group.effective);
    if user.effective != user.real || group.effective != group.real {
        credentials.ambient = Privileges::empty();
    }
    let is_root = |id| id == 0 && !old.secure_bits.contains(SecureBits::NO_ROOT);
    let PrivilegeSets { inheritable, permitted: before, .. } = old.privileges;
    let mut permitted = credentials.ambient;
    if is_root(user.real) || is_root(user.effective) {
        permitted |= old.bounding | inheritable;
    }
    if old.gains_nothing {
        permitted &= before;
    }
    let effective = if is_root(user.effective) { permitted } else { credentials.ambient };
    credentials.privileges = PrivilegeSets { effective, permitted, inheritable };
    credentials.secure_bits -= SecureBits::KEEP;
}

pub fn may_signal(sender: &Credentials, target: &Credentials) -> bool {
    let owners = [target.user.real, target.user.saved];
    sender.has(Privileges::KILL)
        || owners.contains(&sender.user.real)
        || owners.contains(&sender.user.effective)
}

/// Whether `caller` may see and change the limits of another process.
pub fn may_limit(caller: &Credentials, target: &Credentials) -> bool {
    caller.has(Privileges::SYS_RESOURCE) || caller.owns(target)
}
