/* The rest of the hook: what musl otherwise writes in assembly, around a syscall instruction. */

#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include "syscall.h"

long __mortise_thread_start(const long words[7]);
hidden long __cancel(void);

/* A cancellation interrupts a wait and never diverts a thread, so nothing compares with these. */
hidden const char __cp_begin[1], __cp_end[1], __cp_cancel[1];

hidden long __syscall_cp_asm(volatile int *cancelled, long n, long a, long b, long c, long d,
			     long e, long f)
{
	return *cancelled ? __cancel() : __syscall6(n, a, b, c, d, e, f);
}

static _Noreturn void run(int (*body)(void *), void *argument, long how_to_end)
{
	long status = body(argument);
	for (;;)
		__syscall1(how_to_end, status);
}

static _Noreturn void run_thread(int (*body)(void *), void *argument)
{
	run(body, argument, SYS_exit);
}

hidden int __clone(int (*body)(void *), void *stack, int flags, void *argument, ...)
{
	if (flags & CLONE_THREAD) {
		va_list rest;
		va_start(rest, argument);
		long id_word = va_arg(rest, long), pointer = va_arg(rest, long);
		long end_word = va_arg(rest, long);
		va_end(rest);
		return __mortise_thread_start((long[7]){
			(long)run_thread, (long)body, (long)argument, (long)stack, pointer, id_word, end_word
		});
	}
	/* posix_spawn asks to share memory, but only for speed. */
	if (flags != (CLONE_VM | CLONE_VFORK | SIGCHLD) && flags != SIGCHLD)
		return -EINVAL;
	long child = __syscall2(SYS_clone, SIGCHLD, 0);
	if (child == 0)
		run(body, argument, SYS_exit_group);
	return child;
}
