/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#include <asm/page.h>
#include <asm-generic/pgtable-nopmd.h>

#define PGDIR_SHIFT 39
#define PAGE_KERNEL __pgprot(0)
#define PAGE_SHARED PAGE_KERNEL
#define swapper_pg_dir ((pgd_t *)0)

/* Without an MMU, vmalloc takes from the linear map. */
#define VMALLOC_START 0UL
#define VMALLOC_END 0UL

extern void *empty_zero_page;
#define ZERO_PAGE(address) virt_to_page(empty_zero_page)
