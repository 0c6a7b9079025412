// SPDX-License-Identifier: GPL-2.0-only
/* Linux's disks, one request at a time through a buffer of each one's own. */

#include <linux/blk-mq.h>
#include <linux/blkdev.h>
#include <linux/nvme_ioctl.h>
#include <linux/slab.h>
#include "disks.h"

/* The outermost device of a bus that leads to a disk, such as its PCI function. */
static const char *controller(struct gendisk *disk)
{
	const char *name = "";

	for (struct device *above = disk_to_dev(disk); above; above = above->parent)
		if (above->bus)
			name = dev_name(above);
	return name;
}

/* What tells it from the controller's others: a SCSI address, or the card. */
static const char *unit(struct gendisk *disk)
{
	struct device *parent = disk_to_dev(disk)->parent;

	return parent ? dev_name(parent) : disk->disk_name;
}

static int namespace(struct gendisk *disk)
{
	if (!strstarts(disk->disk_name, "nvme"))
		return 0;
	return disk->fops->ioctl(disk->part0, BLK_OPEN_READ, NVME_IOCTL_ID, 0);
}

/*
 * Linux probes disks at the same time and names them as they answer. A restart must give each the
 * number that it had, so they go by their places.
 */
static bool precedes(struct gendisk *a, struct gendisk *b)
{
	return (strcmp(controller(a), controller(b)) ?:
		(int)(strlen(unit(a)) - strlen(unit(b))) ?: strcmp(unit(a), unit(b)) ?:
		namespace(a) - namespace(b) ?: strcmp(a->disk_name, b->disk_name)) < 0;
}

/* The first disk with a medium, or the one that follows `last`. */
static struct gendisk *next_disk(struct gendisk *last)
{
	struct class_dev_iter all;
	struct gendisk *next = NULL;
	struct device *device;

	class_dev_iter_init(&all, &block_class, NULL, &disk_type);
	while ((device = class_dev_iter_next(&all))) {
		struct gendisk *disk = dev_to_disk(device);

		if (get_capacity(disk) && (!last || precedes(last, disk)) &&
		    (!next || precedes(disk, next)))
			next = disk;
	}
	class_dev_iter_exit(&all);
	return next;
}

int mortise_disk_open(u32 index, struct host_disk **opened)
{
	struct gendisk *found = next_disk(NULL);
	struct disk *disk;

	while (found && index--)
		found = next_disk(found);
	if (!found)
		return -ENXIO;

	disk = kzalloc(sizeof(*disk), GFP_KERNEL);
	if (!disk)
		return -ENOMEM;
	disk->host = (struct host_disk) {
		.sectors = get_capacity(found),
		.block_bytes = bdev_logical_block_size(found->part0),
		.is_read_only = get_disk_ro(found),
		.buffer = alloc_pages_exact(HOST_DISK_BUFFER_BYTES, GFP_KERNEL),
		.bell = host_bell_new(),
	};
	if (!disk->host.buffer || !disk->host.bell)
		return -ENOMEM;
	strscpy(disk->host.name, found->disk_name);
	disk->device = found->part0;
	*opened = &disk->host;
	return PTR_ERR_OR_ZERO(bdev_file_open_by_dev(disk_devt(found),
		BLK_OPEN_READ | (get_disk_ro(found) ? 0 : BLK_OPEN_WRITE), NULL, NULL));
}

static struct bio *prepare(struct disk *disk, u32 operation, u64 sector, u32 bytes)
{
	static const blk_opf_t kinds[] = {
		[HOST_READ] = REQ_OP_READ,
		[HOST_WRITE] = REQ_OP_WRITE | REQ_SYNC,
		[HOST_FLUSH] = REQ_OP_WRITE | REQ_PREFLUSH,
	};

	bio_init(&disk->bio, disk->device, &disk->segment, 1, kinds[operation]);
	disk->bio.bi_iter.bi_sector = sector;
	if (bytes)
		__bio_add_page(&disk->bio, virt_to_page(disk->host.buffer), bytes, 0);
	return &disk->bio;
}

static void finish(struct bio *bio)
{
	struct disk *disk = container_of(bio, struct disk, bio);

	disk->host.status = blk_status_to_errno(bio->bi_status);
	host_ring(disk->host.bell);
}

int mortise_disk_start(struct host_disk *host, u32 operation, u64 sector, u32 bytes)
{
	struct disk *disk = disk_of(host);
	struct request_queue *queue = bdev_get_queue(disk->device);
	struct bio *bio;

	if (!queue_is_mq(queue) || queue->tag_set->flags & BLK_MQ_F_BLOCKING)
		return -EAGAIN;
	bio = prepare(disk, operation, sector, bytes);
	bio->bi_opf |= REQ_NOWAIT;
	bio->bi_end_io = finish;
	submit_bio(bio);
	return 0;
}

int mortise_disk_transfer(struct host_disk *host, u32 operation, u64 sector, u32 bytes)
{
	return submit_bio_wait(prepare(disk_of(host), operation, sector, bytes));
}
