/* Vector registers and the rounding mode survive whatever the kernel does in between. */

#include "check.h"
#include <fenv.h>

/* Sixteen AVX registers, or thirty-two NEON ones. */
#define STATE_BYTES 512

static const volatile sig_atomic_t at_once = 1;
static volatile sig_atomic_t ticks, enough;

/* Loads the registers from `before`, makes a system call, spins until `*done`, and stores the
 * registers in `after`. */
static long hold(const char *before, char *after, long number, long first, long second,
		 const volatile sig_atomic_t *done)
{
#ifdef __x86_64__
#define EACH ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
	asm volatile(EACH "vmovdqu \\n*32(%[before]), %%ymm\\n\n.endr\n"
		     "syscall\n"
		     "1: cmpl $0, (%[done])\nje 1b\n"
		     EACH "vmovdqu %%ymm\\n, \\n*32(%[after])\n.endr\n"
		     : "+&a"(number)
		     : "D"(first), "S"(second), [before] "r"(before), [after] "r"(after), [done] "r"(done)
		     : "rcx", "r11", "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",
		       "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
	return number;
#else
#define EACH ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
	register long x8 asm("x8") = number, x0 asm("x0") = first, x1 asm("x1") = second;
	asm volatile(EACH "ldr q\\n, [%[before], \\n*16]\n.endr\n"
		     "svc 0\n"
		     "1: ldr w9, [%[done]]\ncbz w9, 1b\n"
		     EACH "str q\\n, [%[after], \\n*16]\n.endr\n"
		     : "+&r"(x0)
		     : "r"(x8), "r"(x1), [before] "r"(before), [after] "r"(after), [done] "r"(done)
		     : "x9", "memory", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10",
		       "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22",
		       "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31");
	return x0;
#endif
}

/* Rounds with the vector unit, whose mode is not the one that fegetround reads on x86. */
static double a_third(void)
{
	volatile double one = 1, three = 3, third = one / three;
	return third;
}

/* Checks that a state which depends on `seed` survives `hold`. */
static long survives(int seed, long number, long first, long second, const volatile sig_atomic_t *done)
{
	char before[STATE_BYTES], after[STATE_BYTES];
	int rounding = seed % 2 ? FE_UPWARD : FE_DOWNWARD;
	for (int i = 0; i < STATE_BYTES; i++)
		before[i] = seed * 37 + i + i / 256;
	CHECK(fesetround(rounding) == 0);
	double third = a_third();
	long result = hold(before, after, number, first, second, done);
	CHECK(memcmp(before, after, STATE_BYTES) == 0);
	CHECK(fegetround() == rounding && a_third() == third);
	return result;
}

static void clobber(int)
{
	survives(100, SYS_getppid, 0, 0, &at_once);
	enough = ++ticks >= 20;
}

CASE(across_a_call_to_a_service) { CHECK(survives(1, SYS_chdir, (long)"/tmp", 0, &at_once) == 0); }

CASE(across_a_signal_handler)
{
	on_signal(SIGUSR1, clobber, 0);
	CHECK(survives(1, SYS_kill, getpid(), SIGUSR1, &at_once) == 0 && ticks == 1);
}

CASE(across_fork_in_both_processes)
{
	long child = survives(1, SYS_clone, SIGCHLD, 0, &at_once);
	if (child == 0)
		_exit(failures != 0);
	CHECK(finish(child) == 0);
}

CASE(across_sleeps_while_others_run)
{
	struct timespec moment = { .tv_nsec = 1000000 };
	pid_t children[6];
	for (size_t i = 0; i < LENGTH(children); i++)
		children[i] = SPAWN(for (int round = 0; round < 30; round++)
			CHECK(survives(i, SYS_nanosleep, (long)&moment, 0, &at_once) == 0));
	for (size_t i = 0; i < LENGTH(children); i++)
		CHECK(finish(children[i]) == 0);
}

CASE(across_preemption_and_signals_at_any_instruction)
{
	pid_t children[6];
	on_signal(SIGALRM, clobber, 0);
	for (size_t i = 0; i < LENGTH(children); i++)
		children[i] = SPAWN(tick_every(10); survives(i, SYS_getppid, 0, 0, &enough));
	for (size_t i = 0; i < LENGTH(children); i++)
		CHECK(finish(children[i]) == 0);
}
