// SPDX-License-Identifier: GPL-2.0-only
/* Mounting Linux's file systems on Mortise's disks, each of which is a disk here while it is. */

#include <linux/blkdev.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/fs_context.h>
#include <linux/init_syscalls.h>
#include <linux/mount.h>
#include <linux/statfs.h>
#include <fs/internal.h>
#include <asm/host.h>

static int carry_out(struct bio *bio)
{
	u32 disk = (unsigned long)bio->bi_bdev->bd_disk->private_data;
	u32 operation = op_is_write(bio_op(bio)) ? HOST_WRITE : HOST_READ;
	struct bvec_iter place;
	struct bio_vec piece;
	int error = 0;

	if (bio->bi_opf & REQ_PREFLUSH)
		error = host_disk_transfer(disk, HOST_FLUSH, 0, NULL, 0);
	bio_for_each_bvec(piece, bio, place)
		error = error ?: host_disk_transfer(disk, operation, place.bi_sector << SECTOR_SHIFT,
						    bvec_virt(&piece), piece.bv_len);
	if (bio->bi_opf & REQ_FUA)
		error = error ?: host_disk_transfer(disk, HOST_FLUSH, 0, NULL, 0);
	return error;
}

static void submit(struct bio *bio)
{
	bio->bi_status = errno_to_blk_status(carry_out(bio));
	bio_endio(bio);
}

static const struct block_device_operations operations = { .submit_bio = submit };

static struct gendisk *add_host_disk(u32 number, u64 bytes)
{
	struct queue_limits limits = { .features = BLK_FEAT_WRITE_CACHE | BLK_FEAT_FUA };
	struct gendisk *disk = blk_alloc_disk(&limits, NUMA_NO_NODE);
	int error;

	if (IS_ERR(disk))
		return disk;
	snprintf(disk->disk_name, sizeof(disk->disk_name), "disk%u.%u", number >> 8, number & 0xff);
	disk->fops = &operations;
	disk->flags = GENHD_FL_NO_PART;
	disk->private_data = (void *)(unsigned long)number;
	set_capacity(disk, bytes >> SECTOR_SHIFT);
	error = add_disk(disk);
	if (!error)
		return disk;
	put_disk(disk);
	return ERR_PTR(error);
}

static void remove_host_disk(struct gendisk *disk)
{
	init_unlink(disk->disk_name);
	del_gendisk(disk);
	put_disk(disk);
}

int mortise_mount(const char *kind, u32 number, u64 bytes, bool is_read_only,
		  struct host_mounted *into)
{
	struct file_system_type *type = get_fs_type(kind);
	struct vfsmount *mount;
	struct gendisk *disk;

	if (!type) {
		pr_err("no symbol of `config` has built a file system called %s\n", kind);
		return -ENODEV;
	}
	disk = add_host_disk(number, bytes);
	if (IS_ERR(disk))
		return PTR_ERR(disk);
	/* If this fails, so does the mount. */
	init_mknod(disk->disk_name, S_IFBLK | 0600, new_encode_dev(disk_devt(disk)));
	/* A mount of the kernel's own ends at once when it is put. Mortise keeps the times of access. */
	mount = vfs_kern_mount(type, SB_KERNMOUNT | SB_NOATIME | (is_read_only ? SB_RDONLY : 0),
			       disk->disk_name, NULL);
	if (IS_ERR(mount)) {
		remove_host_disk(disk);
		return PTR_ERR(mount);
	}
	*into = (struct host_mounted) {
		mount, dget(mount->mnt_root), mount->mnt_sb->s_maxbytes, mount->mnt_sb->s_magic,
	};
	return 0;
}

int mortise_remount(struct vfsmount *mount, bool is_read_only)
{
	struct fs_context *change;
	int error;

	change = fs_context_for_reconfigure(mount->mnt_root, is_read_only ? SB_RDONLY : 0, SB_RDONLY);
	if (IS_ERR(change))
		return PTR_ERR(change);
	down_write(&mount->mnt_sb->s_umount);
	error = reconfigure_super(change);
	up_write(&mount->mnt_sb->s_umount);
	put_fs_context(change);
	return error ?: mortise_sync(mount);
}

int mortise_unmount(struct vfsmount *mount)
{
	struct gendisk *disk = mount->mnt_sb->s_bdev->bd_disk;
	u32 number = (unsigned long)disk->private_data;
	int error = mortise_sync(mount);

	mntput(mount);
	flush_delayed_fput();
	remove_host_disk(disk);
	return host_disk_transfer(number, HOST_FLUSH, 0, NULL, 0) ?: error;
}

int mortise_sync(struct vfsmount *mount)
{
	struct super_block *volume = mount->mnt_sb;
	int error;

	down_read(&volume->s_umount);
	error = sync_filesystem(volume);
	up_read(&volume->s_umount);
	/* It is set by a write that failed in the background. */
	error = error ?: errseq_check(&volume->s_wb_err, 0);
	return error ?: blkdev_issue_flush(volume->s_bdev);
}

int mortise_usage(struct vfsmount *mount, struct host_usage *into)
{
	struct path root = { .mnt = mount, .dentry = mount->mnt_root };
	struct kstatfs counts;
	int error = vfs_statfs(&root, &counts);

	if (!error)
		*into = (struct host_usage) {
			counts.f_bsize, counts.f_blocks, counts.f_bfree, counts.f_bavail,
			counts.f_files, counts.f_ffree,
		};
	return error;
}
