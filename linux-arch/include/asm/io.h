/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#include <asm/page.h>

/* Mortise has mapped the container's devices here, each at its physical address further on. */
extern unsigned long device_window;

#define ioremap(physical, bytes) ((void)(bytes), (void __iomem *)(device_window + (physical)))
#define iounmap iounmap
static inline void iounmap(volatile void __iomem *address) {}

/* No port can be reached. */
#define IO_SPACE_LIMIT 0

#include <asm-generic/io.h>
