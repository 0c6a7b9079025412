/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#define object_is_on_stack object_is_on_unused_stack
#include_next <linux/sched/task_stack.h>
#undef object_is_on_stack

#include <linux/mmzone.h>

/*
 * Linux asks this to learn whether a buffer must be copied for a device. A task's real stack is its
 * thread's, and no device reaches that, or anything else outside the arena.
 */
static inline int object_is_on_stack(const void *object)
{
	return !virt_addr_valid(object);
}
