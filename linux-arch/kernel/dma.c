// SPDX-License-Identifier: GPL-2.0-only
/* For devices that do not see the caches. Only a device tree has those, and so only AArch64. */

#include <linux/dma-map-ops.h>
#include <asm/io.h>

/* The least line of any processor that Mortise runs on. */
#define LINE_BYTES 64

static void clean_and_invalidate(phys_addr_t start, size_t bytes)
{
#ifdef __aarch64__
	for (phys_addr_t line = ALIGN_DOWN(start, LINE_BYTES); line < start + bytes; line += LINE_BYTES)
		asm volatile("dc civac, %0" :: "r"(__va(line)) : "memory");
#endif
	mb();
}

void arch_sync_dma_for_device(phys_addr_t start, size_t bytes, enum dma_data_direction direction)
{
	clean_and_invalidate(start, bytes);
}

void arch_sync_dma_for_cpu(phys_addr_t start, size_t bytes, enum dma_data_direction direction)
{
	if (direction != DMA_TO_DEVICE)
		clean_and_invalidate(start, bytes);
}

void arch_dma_prep_coherent(struct page *page, size_t bytes)
{
	clean_and_invalidate(page_to_phys(page), bytes);
}

void *arch_dma_set_uncached(void *address, size_t bytes)
{
	return (void *)(device_window + __pa(address));
}

void arch_setup_dma_ops(struct device *device, bool is_coherent)
{
	device->dma_coherent = is_coherent;
}
