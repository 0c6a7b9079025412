/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#define __BITS_PER_LONG 64

#include <asm-generic/bitsperlong.h>
