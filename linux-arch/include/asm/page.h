/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#include <vdso/const.h>

#define PAGE_SHIFT CONFIG_PAGE_SHIFT
#define PAGE_SIZE (_AC(1, UL) << PAGE_SHIFT)
#define PAGE_MASK (~(PAGE_SIZE - 1))

#ifndef __ASSEMBLY__
#include <linux/pfn.h>

/* The linear map is the container's arena, and nothing else. */
extern unsigned long arena_offset, arena_first_pfn;

#define ARCH_PFN_OFFSET arena_first_pfn
#define PAGE_OFFSET ((unsigned long)__va(PFN_PHYS(arena_first_pfn)))
#define __pa(address) ((unsigned long)(address) - arena_offset)
#define __va(physical) ((void *)((unsigned long)(physical) + arena_offset))
#define virt_to_pfn(address) PFN_DOWN(__pa(address))
#define pfn_to_virt(pfn) __va(PFN_PHYS(pfn))
#define virt_to_page(address) pfn_to_page(virt_to_pfn(address))
#define page_to_phys(page) PFN_PHYS(page_to_pfn(page))
#define virt_addr_valid(address) pfn_valid(virt_to_pfn(address))

#define clear_page(page) memset(page, 0, PAGE_SIZE)
#define copy_page(to, from) memcpy(to, from, PAGE_SIZE)
#define clear_user_page(to, address, page) clear_page(to)
#define copy_user_page(to, from, address, page) copy_page(to, from)

typedef struct { unsigned long value; } pte_t;
typedef struct { unsigned long value; } pgd_t;
typedef struct { unsigned long value; } pgprot_t;
typedef struct page *pgtable_t;

#define pte_val(entry) ((entry).value)
#define pgd_val(entry) ((entry).value)
#define pgprot_val(rights) ((rights).value)
#define __pte(value) ((pte_t) { value })
#define __pgd(value) ((pgd_t) { value })
#define __pgprot(value) ((pgprot_t) { value })

#include <asm-generic/getorder.h>
#include <asm-generic/memory_model.h>
#endif
