/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

/* One thread runs Linux at a time and nothing interrupts it, so plain operations are atomic. */

#include <asm-generic/atomic.h>

#define ATOMIC64_INIT(value) { (value) }
#define arch_atomic64_read(v) READ_ONCE((v)->counter)
#define arch_atomic64_set(v, value) WRITE_ONCE((v)->counter, value)

#define ATOMIC64_FETCH(v, operator, operand)				\
({									\
	atomic64_t *__atomic = (v);					\
	s64 __old = arch_atomic64_read(__atomic);			\
	arch_atomic64_set(__atomic, __old operator (operand));		\
	__old;								\
})

#define arch_atomic64_fetch_add(i, v) ATOMIC64_FETCH(v, +, i)
#define arch_atomic64_fetch_sub(i, v) ATOMIC64_FETCH(v, -, i)
#define arch_atomic64_fetch_and(i, v) ATOMIC64_FETCH(v, &, i)
#define arch_atomic64_fetch_or(i, v) ATOMIC64_FETCH(v, |, i)
#define arch_atomic64_fetch_xor(i, v) ATOMIC64_FETCH(v, ^, i)
#define arch_atomic64_add(i, v) ((void)ATOMIC64_FETCH(v, +, i))
#define arch_atomic64_sub(i, v) ((void)ATOMIC64_FETCH(v, -, i))
#define arch_atomic64_and(i, v) ((void)ATOMIC64_FETCH(v, &, i))
#define arch_atomic64_or(i, v) ((void)ATOMIC64_FETCH(v, |, i))
#define arch_atomic64_xor(i, v) ((void)ATOMIC64_FETCH(v, ^, i))
#define arch_atomic64_add_return(i, v) ({ s64 __step = (i); ATOMIC64_FETCH(v, +, __step) + __step; })
#define arch_atomic64_sub_return(i, v) arch_atomic64_add_return(-(i), v)
