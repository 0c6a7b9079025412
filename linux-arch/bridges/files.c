// SPDX-License-Identifier: GPL-2.0-only
/* The files of a mounted volume. Mortise has checked permissions, and keeps changes apart. */

#include <linux/file.h>
#include <linux/fs.h>
#include <linux/namei.h>
#include <asm/host.h>

#define SAME_IDS (&nop_mnt_idmap)

static struct host_time to_host(struct timespec64 time)
{
	return (struct host_time) { time.tv_sec, time.tv_nsec };
}

static struct timespec64 from_host(struct host_time time)
{
	return (struct timespec64) { time.seconds, time.nanoseconds };
}

static struct file *open_file(struct vfsmount *mount, struct dentry *file, int flags)
{
	struct path path = { .mnt = mount, .dentry = file };

	return dentry_open(&path, flags | O_LARGEFILE, current_cred());
}

void mortise_put(struct dentry *file)
{
	dput(file);
}

int mortise_describe(struct vfsmount *mount, struct dentry *file, struct host_attributes *into)
{
	struct path path = { .mnt = mount, .dentry = file };
	struct kstat found;
	int error = vfs_getattr(&path, &found, STATX_BASIC_STATS, AT_STATX_SYNC_AS_STAT);

	if (!error)
		*into = (struct host_attributes) {
			d_inode(file)->i_ino, found.size, found.blocks,
			found.mode, found.nlink, __kuid_val(found.uid), __kgid_val(found.gid),
			MAJOR(found.rdev), MINOR(found.rdev),
			to_host(found.atime), to_host(found.mtime), to_host(found.ctime),
		};
	return error;
}

int mortise_update(struct vfsmount *mount, struct dentry *file, const struct host_attributes *new)
{
	struct iattr change = {
		.ia_mode = new->mode,
		.ia_uid = KUIDT_INIT(new->user),
		.ia_gid = KGIDT_INIT(new->group),
		.ia_size = new->bytes,
		.ia_atime = from_host(new->accessed),
		.ia_mtime = from_host(new->modified),
	};
	struct host_attributes old;
	int error = mortise_describe(mount, file, &old);

#define DIFFERS(field) memcmp(&old.field, &new->field, sizeof(old.field))
	change.ia_valid = (DIFFERS(mode) ? ATTR_MODE : 0) | (DIFFERS(bytes) ? ATTR_SIZE : 0) |
		(DIFFERS(user) ? ATTR_UID : 0) | (DIFFERS(group) ? ATTR_GID : 0) |
		(DIFFERS(accessed) ? ATTR_ATIME | ATTR_ATIME_SET : 0) |
		(DIFFERS(modified) ? ATTR_MTIME | ATTR_MTIME_SET : 0);
	if (error || !change.ia_valid)
		return error;
	if (sb_rdonly(file->d_sb))
		return -EROFS;
	inode_lock(d_inode(file));
	error = notify_change(SAME_IDS, file, &change, NULL);
	inode_unlock(d_inode(file));
	return error;
}

int mortise_look_up(struct host_name name, struct dentry **file)
{
	*file = lookup_positive_unlocked(name.text, name.directory, strlen(name.text));
	return PTR_ERR_OR_ZERO(*file);
}

struct listing {
	struct dir_context context;
	void *host;
	/* An entry is held back until the position of the next one is known. */
	struct {
		char name[NAME_MAX + 1];
		int bytes;
		u64 number;
		unsigned int kind;
	} held;
};

static bool pass_on(struct listing *listing, u64 next)
{
	typeof(listing->held) *held = &listing->held;
	int bytes = held->bytes;

	held->bytes = 0;
	return !bytes || host_list_entry(listing->host, held->name, bytes, held->number, held->kind, next);
}

static bool note_entry(struct dir_context *context, const char *name, int bytes, loff_t position,
		       u64 number, unsigned int kind)
{
	struct listing *listing = container_of(context, struct listing, context);

	if (!pass_on(listing, position))
		return false;
	if (bytes <= NAME_MAX) {
		memcpy(listing->held.name, name, bytes);
		listing->held.bytes = bytes;
		listing->held.number = number;
		listing->held.kind = kind;
	}
	return true;
}

int mortise_list(struct vfsmount *mount, struct dentry *directory, u64 position, void *host)
{
	struct listing listing = { .context.actor = note_entry, .host = host };
	struct file *open = open_file(mount, directory, O_RDONLY | O_DIRECTORY);
	int error;

	if (IS_ERR(open))
		return PTR_ERR(open);
	open->f_pos = position;
	error = iterate_dir(open, &listing.context);
	pass_on(&listing, open->f_pos);
	__fput_sync(open);
	return error;
}

/* The entry for a name that is to be changed, in a directory that the caller has locked. */
static struct dentry *find(struct host_name name)
{
	if (sb_rdonly(name.directory->d_sb))
		return ERR_PTR(-EROFS);
	return lookup_one_len(name.text, name.directory, strlen(name.text));
}

/* Returns `change`, which may use `entry` and `parent`. */
#define CHANGE_NAME(name, change)						\
({										\
	struct inode *parent = d_inode((name).directory);			\
	struct dentry *entry;							\
	int error;								\
										\
	inode_lock(parent);							\
	entry = find(name);							\
	error = PTR_ERR_OR_ZERO(entry) ?: (change);				\
	inode_unlock(parent);							\
	if (!IS_ERR(entry))							\
		dput(entry);							\
	error;									\
})

static int make(struct inode *parent, struct dentry *entry, const struct host_attributes *new,
		const char *target)
{
	switch (new->mode & S_IFMT) {
	case S_IFREG:
		return vfs_create(SAME_IDS, parent, entry, new->mode, true);
	case S_IFDIR:
		return vfs_mkdir(SAME_IDS, parent, entry, new->mode);
	case S_IFLNK:
		return vfs_symlink(SAME_IDS, parent, entry, target);
	default:
		return vfs_mknod(SAME_IDS, parent, entry, new->mode, MKDEV(new->major, new->minor));
	}
}

int mortise_create(struct host_name name, const struct host_attributes *new, const char *target,
		   struct dentry **file)
{
	return CHANGE_NAME(name, make(parent, entry, new, target)) ?: mortise_look_up(name, file);
}

int mortise_link(struct host_name name, struct dentry *file)
{
	return CHANGE_NAME(name, vfs_link(file, SAME_IDS, parent, entry, NULL));
}

int mortise_remove(struct host_name name, bool is_directory)
{
	return CHANGE_NAME(name, is_directory ? vfs_rmdir(SAME_IDS, parent, entry) :
						vfs_unlink(SAME_IDS, parent, entry, NULL));
}

int mortise_rename(struct host_name from, struct host_name to, u32 flags)
{
	struct renamedata move = {
		.old_mnt_idmap = SAME_IDS, .old_dir = d_inode(from.directory),
		.new_mnt_idmap = SAME_IDS, .new_dir = d_inode(to.directory),
		.flags = flags,
	};
	int error = PTR_ERR_OR_ZERO(lock_rename(to.directory, from.directory));

	if (error)
		return error;
	move.old_dentry = find(from);
	move.new_dentry = find(to);
	error = PTR_ERR_OR_ZERO(move.old_dentry) ?: PTR_ERR_OR_ZERO(move.new_dentry) ?: vfs_rename(&move);
	unlock_rename(to.directory, from.directory);
	if (!IS_ERR(move.old_dentry))
		dput(move.old_dentry);
	if (!IS_ERR(move.new_dentry))
		dput(move.new_dentry);
	return error;
}

int mortise_read_link(struct dentry *link, char *into, size_t bytes)
{
	DEFINE_DELAYED_CALL(done);
	const char *target = vfs_get_link(link, &done);

	if (IS_ERR(target))
		return PTR_ERR(target);
	bytes = strnlen(target, bytes);
	memcpy(into, target, bytes);
	do_delayed_call(&done);
	return bytes;
}

long mortise_transfer(struct vfsmount *mount, struct dentry *file, u32 operation, u64 offset,
		      void *data, size_t bytes)
{
	struct file *open = open_file(mount, file, operation == HOST_READ ? O_RDONLY : O_WRONLY);
	loff_t position = offset;
	long count;

	if (IS_ERR(open))
		return PTR_ERR(open);
	count = operation == HOST_READ ? kernel_read(open, data, bytes, &position) :
					 kernel_write(open, data, bytes, &position);
	__fput_sync(open);
	return count;
}

int mortise_allocate(struct vfsmount *mount, struct dentry *file, u32 mode, u64 offset, u64 bytes)
{
	struct file *open = open_file(mount, file, O_WRONLY);
	int error;

	if (IS_ERR(open))
		return PTR_ERR(open);
	error = vfs_fallocate(open, mode, offset, bytes);
	__fput_sync(open);
	return error;
}
