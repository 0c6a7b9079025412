/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#include <asm/ptrace.h>

/* The bytes that stand for some addresses of a program's, during one operation on a file. */
struct user_window {
	unsigned long address;
	unsigned long bytes;
	char *contents;
	/* How far they have been stored to. */
	unsigned long stored;
};

struct thread_struct {
	/* What its thread sleeps on while another task runs. */
	unsigned long long bell;
	int (*body)(void *argument);
	void *argument;
	/* Where its thread leaves Linux, for __builtin_longjmp. */
	void **way_out;
	/* Set while a guest's thread is on its way there. */
	_Bool is_leaving;
	struct user_window user;
};

#define INIT_THREAD {}
#define TASK_SIZE (~0UL)
#define task_pt_regs(task) ((struct pt_regs *)task_stack_page(task))
#define KSTK_EIP(task) 0UL
#define KSTK_ESP(task) 0UL
#define __get_wchan(task) 0UL

/* Takes the interrupts that are due, since a spinning task may be waiting for one. */
void cpu_relax(void);
