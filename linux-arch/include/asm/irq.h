/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

/* An interrupt's number is its bit among the causes of a notification. */
#define NR_IRQS 64

#include <asm-generic/irq.h>
