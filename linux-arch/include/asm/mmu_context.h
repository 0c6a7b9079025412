/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#include <asm-generic/nommu_context.h>
