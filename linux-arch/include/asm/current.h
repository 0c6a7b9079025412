/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#ifndef __ASSEMBLY__
extern struct task_struct *running_task;

static inline struct task_struct *get_current(void)
{
	return running_task;
}

#define current get_current()
#endif
