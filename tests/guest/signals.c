/* Handlers, masks, restarts, faults, and stopping and continuing. */

#include "check.h"
#include <setjmp.h>
#include <ucontext.h>

static volatile sig_atomic_t caught;
static siginfo_t details;
static sigset_t mask_in_handler;
static int ends[2];

static void count(int) { caught++; }

static void record(int, siginfo_t *info, void *)
{
	details = *info;
	sigprocmask(SIG_BLOCK, NULL, &mask_in_handler);
	caught++;
}

static void on_signal_info(int signal, void (*handler)(int, siginfo_t *, void *), int flags)
{
	struct sigaction action = { .sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags };
	sigaddset(&action.sa_mask, SIGUSR2);
	CHECK(sigaction(signal, &action, NULL) == 0);
}

static void mask(int how, int signal)
{
	sigset_t set = { 0 };
	sigaddset(&set, signal);
	CHECK(sigprocmask(how, &set, NULL) == 0);
}

CASE(a_handler_learns_the_sender_and_runs_with_its_mask)
{
	sigset_t after;
	on_signal_info(SIGUSR1, record, 0);
	CHECK(kill(getpid(), SIGUSR1) == 0 && caught == 1);
	CHECK(details.si_signo == SIGUSR1 && details.si_code == SI_USER && details.si_pid == getpid());
	CHECK(sigismember(&mask_in_handler, SIGUSR1) && sigismember(&mask_in_handler, SIGUSR2));
	CHECK(sigprocmask(SIG_BLOCK, NULL, &after) == 0);
	CHECK(!sigismember(&after, SIGUSR1) && !sigismember(&after, SIGUSR2));
}

CASE(a_blocked_signal_waits_and_arrives_once)
{
	sigset_t pending;
	on_signal(SIGUSR1, count, 0);
	mask(SIG_BLOCK, SIGUSR1);
	CHECK(raise(SIGUSR1) == 0 && raise(SIGUSR1) == 0 && caught == 0);
	CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGUSR1));
	CHECK(finish(SPAWN(mask(SIG_UNBLOCK, SIGUSR1); CHECK(caught == 0))) == 0);
	mask(SIG_UNBLOCK, SIGUSR1);
	CHECK(caught == 1);
}

CASE(defaults_kill_or_ignore)
{
	CHECK(finish(SPAWN(raise(SIGTERM))) == -SIGTERM);
	CHECK(finish(SPAWN(raise(SIGCHLD); raise(SIGWINCH); raise(SIGCONT))) == 0);
	CHECK(finish(SPAWN(on_signal(SIGTERM, SIG_IGN, 0); raise(SIGTERM))) == 0);
	CHECK(finish(SPAWN(on_signal(SIGHUP, count, SA_RESETHAND); raise(SIGHUP); raise(SIGHUP))) == -SIGHUP);
}

CASE(sigkill_cannot_be_caught_or_blocked)
{
	FAILS(sigaction(SIGKILL, &(struct sigaction){ .sa_handler = count }, NULL), EINVAL);
	CHECK(finish(SPAWN(mask(SIG_BLOCK, SIGKILL); raise(SIGKILL))) == -SIGKILL);
	FAILS(kill(getpid(), 65), EINVAL);
	FAILS(kill(INT32_MAX, SIGTERM), ESRCH);
}

CASE(a_wait_is_interrupted_without_sa_restart)
{
	char byte;
	CHECK(pipe(ends) == 0);
	on_signal(SIGALRM, count, 0);
	tick_every(20);
	FAILS(read(ends[0], &byte, 1), EINTR);
	FAILS(pause(), EINTR);
}

static void write_on_the_third(int)
{
	if (++caught == 3)
		CHECK(write(ends[1], "!", 1) == 1);
}

CASE(sa_restart_resumes_a_read_but_not_a_sleep)
{
	char byte;
	struct timespec left;
	CHECK(pipe(ends) == 0);
	on_signal(SIGALRM, write_on_the_third, SA_RESTART);
	tick_every(20);
	CHECK(read(ends[0], &byte, 1) == 1 && byte == '!');
	FAILS(nanosleep(&(struct timespec){ .tv_sec = 1000 }, &left), EINTR);
	CHECK(left.tv_sec > 0 && left.tv_sec <= 1000);
}

CASE(sigsuspend_wakes_for_a_child_and_restores_the_mask)
{
	sigset_t none = { 0 }, after;
	on_signal_info(SIGCHLD, record, 0);
	mask(SIG_BLOCK, SIGCHLD);
	pid_t child = SPAWN(_exit(3));
	FAILS(sigsuspend(&none), EINTR);
	CHECK(details.si_pid == child && details.si_code == CLD_EXITED && details.si_status == 3);
	CHECK(sigprocmask(SIG_BLOCK, NULL, &after) == 0 && sigismember(&after, SIGCHLD));
	CHECK(finish(child) == 3);
}

static void make_writable(int signal, siginfo_t *info, void *context)
{
	record(signal, info, context);
	CHECK(mmap((void *)((uintptr_t)info->si_addr & -PAGE), PAGE, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
}

CASE(a_fault_names_its_address_and_can_be_retried)
{
	char *memory = map(2, PROT_READ);
	CHECK(munmap(memory + PAGE, PAGE) == 0);
	on_signal_info(SIGSEGV, make_writable, 0);
	for (int page = 0; page < 2; page++) {
		volatile char *byte = memory + page * PAGE + 5;
		*byte = 7;
		CHECK(*byte == 7 && caught == page + 1 && details.si_addr == byte);
		CHECK(details.si_code == (page ? SEGV_MAPERR : SEGV_ACCERR));
	}
}

CASE(a_fault_that_is_blocked_or_ignored_kills)
{
	volatile char *byte = map(1, PROT_NONE);
	CHECK(finish(SPAWN(on_signal(SIGSEGV, count, 0); mask(SIG_BLOCK, SIGSEGV); *byte = 1)) == -SIGSEGV);
	CHECK(finish(SPAWN(on_signal(SIGSEGV, SIG_IGN, 0); *byte = 1)) == -SIGSEGV);
}

CASE(a_bad_instruction_is_a_signal)
{
#ifdef __x86_64__
	CHECK(finish(SPAWN(asm volatile("ud2"))) == -SIGILL);
	CHECK(finish(SPAWN(asm volatile("cli"))) == -SIGSEGV);
	CHECK(finish(SPAWN(asm volatile("xor %%ecx, %%ecx; div %%ecx" ::: "rax", "rcx", "rdx"))) == -SIGFPE);
#else
	CHECK(finish(SPAWN(asm volatile("udf 0"))) == -SIGILL);
	CHECK(finish(SPAWN(asm volatile("msr vbar_el1, xzr"))) == -SIGILL);
#endif
}

static char *handler_frame;
static void note_frame(int) { handler_frame = __builtin_frame_address(0); }

CASE(a_handler_runs_on_the_alternate_stack_if_there_is_room)
{
	char *stack = map(16, PROT_READ | PROT_WRITE);
	CHECK(sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = 16 * PAGE }, NULL) == 0);
	on_signal(SIGUSR1, note_frame, SA_ONSTACK);
	CHECK(raise(SIGUSR1) == 0 && handler_frame > stack && handler_frame < stack + 16 * PAGE);
	CHECK(finish(SPAWN(munmap(stack, 16 * PAGE); raise(SIGUSR1))) == -SIGSEGV);
}

static uint64_t return_address;

static void redirect(int, siginfo_t *, void *context)
{
#ifdef __x86_64__
	((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] = return_address;
#else
	((ucontext_t *)context)->uc_mcontext.pc = return_address;
#endif
}

CASE(a_return_to_a_bad_address_kills_only_the_program)
{
	on_signal_info(SIGUSR1, redirect, 0);
	CHECK(finish(SPAWN(return_address = 0xffffffff00200000; raise(SIGUSR1))) == -SIGSEGV);
	CHECK(finish(SPAWN(return_address = 1ul << 54; raise(SIGUSR1))) == -SIGSEGV);
}

CASE(a_child_stops_and_continues_in_the_middle_of_a_read)
{
	char byte;
	int status;
	CHECK(pipe(ends) == 0);
	pid_t child = SPAWN(CHECK(read(ends[0], &byte, 1) == 1); CHECK(read(ends[0], &byte, 1) == 1));
	CHECK(write(ends[1], "1", 1) == 1 && kill(child, SIGSTOP) == 0);
	CHECK(waitpid(child, &status, WUNTRACED) == child);
	CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
	CHECK(waitpid(child, &status, WUNTRACED | WNOHANG) == 0);
	CHECK(kill(child, SIGCONT) == 0);
	CHECK(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
	CHECK(write(ends[1], "2", 1) == 1 && finish(child) == 0);
}

CASE(a_stopped_child_can_be_killed)
{
	pid_t child = SPAWN(raise(SIGSTOP));
	CHECK(waitpid(child, NULL, WUNTRACED) == child);
	CHECK(kill(child, SIGKILL) == 0 && finish(child) == -SIGKILL);
}

CASE(a_signal_to_a_group_reaches_its_members_alone)
{
	pid_t leader = SPAWN(pause()), member = SPAWN(pause()), outsider = SPAWN(pause());
	CHECK(setpgid(leader, leader) == 0 && setpgid(member, leader) == 0);
	CHECK(kill(-leader, SIGTERM) == 0);
	CHECK(finish(leader) == -SIGTERM && finish(member) == -SIGTERM);
	CHECK(kill(outsider, SIGUSR1) == 0 && finish(outsider) == -SIGUSR1);
	FAILS(wait(NULL), ECHILD);
}
