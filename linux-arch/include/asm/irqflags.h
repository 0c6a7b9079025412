/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

/* Interrupts are taken only while idle or spinning, so a flag is enough to hold them off. */
extern unsigned long interrupts_enabled;

#define arch_local_save_flags arch_local_save_flags
static inline unsigned long arch_local_save_flags(void)
{
	return interrupts_enabled;
}

#define arch_local_irq_restore arch_local_irq_restore
static inline void arch_local_irq_restore(unsigned long flags)
{
	interrupts_enabled = flags;
}

#include <asm-generic/irqflags.h>
