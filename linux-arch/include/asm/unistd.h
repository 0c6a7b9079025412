/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#include <uapi/asm/unistd.h>

#define NR_syscalls __NR_syscalls
