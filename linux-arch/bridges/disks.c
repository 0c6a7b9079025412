// SPDX-License-Identifier: GPL-2.0-only
/* Linux's disks, one request at a time through a buffer of each one's own. */

#include <linux/blk-mq.h>
#include <linux/blkdev.h>
#include <linux/slab.h>
#include "disks.h"

int mortise_disk_open(u32 index, struct host_disk **opened)
{
	struct class_dev_iter all;
	struct gendisk *found = NULL;
	struct device *device;
	struct disk *disk;

	class_dev_iter_init(&all, &block_class, NULL, &disk_type);
	while (!found && (device = class_dev_iter_next(&all)))
		if (get_capacity(dev_to_disk(device)) && index-- == 0)
			found = dev_to_disk(device);
	class_dev_iter_exit(&all);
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
