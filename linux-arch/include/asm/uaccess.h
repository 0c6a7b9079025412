/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#include <asm/extable.h>
#include <asm-generic/access_ok.h>

/* They reach the task's user_window. */
unsigned long raw_copy_from_user(void *to, const void __user *from, unsigned long bytes);
unsigned long raw_copy_to_user(void __user *to, const void *from, unsigned long bytes);

#include <asm-generic/uaccess.h>
