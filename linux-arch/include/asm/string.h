/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

/* These three are the Rust runtime's. */
#define __HAVE_ARCH_MEMCPY
#define __HAVE_ARCH_MEMMOVE
#define __HAVE_ARCH_MEMSET
void *memcpy(void *to, const void *from, __kernel_size_t bytes);
void *memmove(void *to, const void *from, __kernel_size_t bytes);
void *memset(void *to, int byte, __kernel_size_t bytes);
