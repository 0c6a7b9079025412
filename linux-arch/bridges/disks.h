/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#include <linux/bio.h>
#include <asm/host.h>

struct disk {
	struct host_disk host;
	struct block_device *device;
	struct bio bio;
	struct bio_vec segment;
};

#define disk_of(pointer) container_of(pointer, struct disk, host)
