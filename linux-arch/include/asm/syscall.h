/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

/* There is no user mode, so nothing is in a syscall. */
#define syscall_get_nr(task, regs) (-1)
#define syscall_get_arch(task) 0
#define syscall_get_error(task, regs) 0L
#define syscall_get_return_value(task, regs) 0L
#define syscall_get_arguments(task, regs, arguments) memset(arguments, 0, 6 * sizeof(long))
