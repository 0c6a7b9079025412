/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

/* Nothing is ever interrupted, so there are no registers to show. */
struct pt_regs {};

#define user_mode(regs) false
#define instruction_pointer(regs) 0UL
#define user_stack_pointer(regs) 0UL
#define profile_pc(regs) 0UL
