/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

/* Only devices see memory out of order: threads hand the processor on through the kernel. */
#ifdef __x86_64__
#define mb() asm volatile("mfence" ::: "memory")
#define rmb() barrier()
#define wmb() barrier()
#else
#define mb() asm volatile("dsb sy" ::: "memory")
#define rmb() asm volatile("dsb ld" ::: "memory")
#define wmb() asm volatile("dsb st" ::: "memory")
#endif

#include <asm-generic/barrier.h>
