/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

/* What the files of this architecture share. */

#include <asm/host.h>

extern struct host_machine host_machine;

/* When the timer is due, in Mortise's time. */
extern u64 timer_deadline;
void timer_interrupt(void);

/* Whether Linux is running on a visitor's thread, and so must not switch tasks. */
extern bool is_visiting;

void guests_create(void);

/* Numbers for a PCI function's interrupts, or negative. */
int irq_for_pin(u32 function);
int irq_for_message(u32 function);
