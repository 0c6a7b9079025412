//! Moving a name. Everything that can fail comes before the first change.

use crate::client::Client;
use crate::disk::Mark;
use crate::entry::{Entry, Name, Place};
use crate::node::State;
use crate::walk::{Tail, Walk};
use core::sync::atomic::Ordering::SeqCst;
use mortise_fallible::Arc;
use mortise_interfaces::files::{Access, Collision, Removal};
use mortise_interfaces::volumes::Inode;
use mortise_service::{Context, Error, MutexGuard, Result, WriteGuard};

/// The two directories of a rename, which may be one, locked.
struct Parents<'a> {
    from: WriteGuard<'a, State>,
    other: Option<WriteGuard<'a, State>>,
    /// Keeps ancestry from changing, if there are two.
    _renaming: Option<MutexGuard<'a, ()>>,
}

impl<'a> Parents<'a> {
    fn lock(cx: &'a Context, from: &'a Arc<Entry>, to: &'a Arc<Entry>) -> Self {
        if Arc::ptr_eq(from, to) {
            return Self { from: from.node.lock(cx), other: None, _renaming: None };
        }
        let _renaming = Some(from.node.volume.renaming.lock(cx));
        if Entry::contains(cx, to, from) {
            Self { other: Some(to.node.lock(cx)), from: from.node.lock(cx), _renaming }
        } else {
            Self { from: from.node.lock(cx), other: Some(to.node.lock(cx)), _renaming }
        }
    }

    fn to(&mut self) -> &mut State {
        self.other.as_mut().unwrap_or(&mut self.from)
    }

    /// Checks that `entry`, which `tail` names, is free to move.
    fn check_move(&self, client: Client<'_>, entry: &Entry, tail: &Tail<'_>) -> Result<()> {
        if !entry.node.is_directory() {
            return if tail.slash { Err(Error::NOTDIR) } else { Ok(()) };
        }
        if self.other.is_some() {
            // Its `..` changes.
            client.check(&entry.node.lock(client.cx).attributes, Access::WRITE)?;
        }
        if entry.covers.load(SeqCst) == 0 { Ok(()) } else { Err(Error::BUSY) }
    }
}

impl Walk<'_> {
    pub fn rename(&self, from: &Tail<'_>, to: &Tail<'_>, collision: Collision) -> Result<()> {
        let (client, cx) = (self.client, self.client.cx);
        let (old_parent, new_parent) = (&from.directory.entry, &to.directory.entry);
        if !Arc::ptr_eq(&from.directory.mount, &to.directory.mount) {
            return Err(Error::XDEV);
        }
        if !from.is_plain() || !to.is_plain() {
            let refused = from.is_plain() && collision == Collision::Refuse;
            return Err(if refused { Error::EXIST } else { Error::BUSY });
        }
        self.check_mutable(from)?;

        let mut parents = Parents::lock(cx, old_parent, new_parent);
        let source =
            Entry::find(cx, old_parent, &mut parents.from, from.name)?.ok_or(Error::NOENT)?;
        let occupant = Entry::find(cx, new_parent, parents.to(), to.name)?;
        let old_name = source.name(cx)?;
        let new_name = occupant.as_ref().map_or_else(|| Name::new(to.name), |it| it.name(cx))?;
        let exchange = collision == Collision::Exchange;
        match (collision, &occupant) {
            (Collision::Refuse, Some(_)) => return Err(Error::EXIST),
            (Collision::Exchange, None) => return Err(Error::NOENT),
            _ if to.slash && !exchange && !source.node.is_directory() => return Err(Error::NOTDIR),
            _ => {}
        }
        // After these two checks, neither file is one of the locked directories or above them.
        if parents.other.is_some() {
            if Entry::contains(cx, &source, new_parent) {
                return Err(Error::INVAL);
            }
            if occupant.as_ref().is_some_and(|entry| Entry::contains(cx, entry, old_parent)) {
                return Err(if exchange { Error::INVAL } else { Error::NOTEMPTY });
            }
        }
        parents.check_move(client, &source, from)?;
        if occupant.as_ref().is_some_and(|entry| Arc::ptr_eq(&entry.node, &source.node)) {
            return Ok(());
        }
        client.check_removal(&parents.from.attributes, &source)?;
        let now = client.now();
        let commit = || match old_parent.node.on_disk().zip(new_parent.node.on_disk()) {
            Some(((disk, old), (_, number))) => disk.session.change(cx, old, |service, old| {
                service.rename(cx, old, from.name, Inode { number, ..old }, to.name, collision)
            }),
            None => Ok(()),
        };
        match &occupant {
            None => {
                client.check_addition(&to.directory, &parents.to().attributes)?;
                parents.to().children.reserve()?;
                commit()?;
            }
            Some(occupant) => {
                client.check_removal(&parents.to().attributes, occupant)?;
                match (exchange, source.node.is_directory()) {
                    (true, _) => {
                        parents.check_move(client, occupant, to).and_then(|()| commit())?
                    }
                    (false, true) => client.retire(occupant, Removal::Directory, now, commit)?,
                    (false, false) => client.retire(occupant, Removal::File, now, commit)?,
                }
            }
        }

        // Only a free name makes `set` allocate, and room for that has been made.
        let settle =
            |directory: &mut State, parent, name: Name, entry: &Arc<Entry>| -> Result<()> {
                directory.children.set(&name, entry.clone())?;
                entry.move_to(cx, Place::new(parent, name));
                let mut state = entry.node.lock(cx);
                state.attributes.changed = now;
                entry.node.mark(Mark::Dirty);
                Ok(())
            };
        settle(parents.to(), new_parent, new_name.clone(), &source)?;
        source.report_move(cx, old_parent, &old_name);
        match &occupant {
            Some(occupant) if exchange => {
                settle(&mut parents.from, old_parent, old_name, occupant)?;
                occupant.report_move(cx, new_parent, &new_name);
            }
            _ => drop(parents.from.children.remove(&old_name)),
        }
        let moved = i32::from(source.node.is_directory());
        let displaced = i32::from(occupant.as_ref().is_some_and(|entry| entry.node.is_directory()));
        let returned = if exchange { displaced } else { 0 };
        old_parent.node.count_subdirectories(cx, &mut parents.from, returned - moved);
        old_parent.node.note_names(&mut parents.from, now);
        new_parent.node.count_subdirectories(cx, parents.to(), moved - displaced);
        new_parent.node.note_names(parents.to(), now);
        // Releasing a replaced file's frames need not keep the directories locked.
        drop(parents);
        Ok(())
    }
}
