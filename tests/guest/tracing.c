/* One process stops, reads, changes and resumes the threads of another. */

#include "check.h"
#include <elf.h>
#include <pthread.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#define AT_SYSCALL (SIGTRAP | 0x80)
#define AT_EVENT(event) (SIGTRAP | PTRACE_EVENT_##event << 8)

#ifdef __x86_64__
#define RESULT(registers) (registers).rax
#else
#define RESULT(registers) (registers).regs[0]
#endif

/* Waits for a stop, and gives its signal with its event in the byte above. */
static int next_stop(pid_t tid)
{
	int status;
	return waitpid(tid, &status, __WALL) == tid && WIFSTOPPED(status) ? status >> 8 : -1;
}

static int resume(int request, pid_t tid, long signal)
{
	CHECK(ptrace(request, tid, 0, signal) == 0);
	return next_stop(tid);
}

static int run_out(pid_t tid, long signal)
{
	CHECK(ptrace(PTRACE_CONT, tid, 0, signal) == 0);
	return finish(tid);
}

static unsigned long message(pid_t tid)
{
	unsigned long value = -1;
	CHECK(ptrace(PTRACE_GETEVENTMSG, tid, 0, &value) == 0);
	return value;
}

/* A child that is stopped, under `options`, before the statements. */
#define TRACED(options, ...) ({ \
	pid_t traced = SPAWN(ptrace(PTRACE_TRACEME); raise(SIGSTOP); __VA_ARGS__); \
	CHECK(next_stop(traced) == SIGSTOP); \
	CHECK(ptrace(PTRACE_SETOPTIONS, traced, 0, PTRACE_O_TRACESYSGOOD | (options)) == 0); \
	traced; \
})

static struct __ptrace_syscall_info run_to_syscall(pid_t tid, uint64_t number)
{
	struct __ptrace_syscall_info info = { 0 };
	while (resume(PTRACE_SYSCALL, tid, 0) == AT_SYSCALL) {
		CHECK(ptrace(PTRACE_GET_SYSCALL_INFO, tid, sizeof info, &info) > 0);
		if (info.op == PTRACE_SYSCALL_INFO_ENTRY && info.entry.nr == number)
			return info;
	}
	abort();
}

CASE(a_tracer_sees_a_syscall_and_changes_its_result)
{
	pid_t child = TRACED(0, CHECK(syscall(SYS_dup, 777) == 42));
	struct __ptrace_syscall_info info = run_to_syscall(child, SYS_dup);
	CHECK(info.entry.args[0] == 777 && resume(PTRACE_SYSCALL, child, 0) == AT_SYSCALL);
	CHECK(ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof info, &info) == 33);
	CHECK(info.op == PTRACE_SYSCALL_INFO_EXIT && info.exit.rval == -EBADF && info.exit.is_error);

	struct user_regs_struct registers;
	struct iovec set = { &registers, sizeof registers };
	CHECK(ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &set) == 0 && set.iov_len == sizeof registers);
	RESULT(registers) = 42;
	CHECK(ptrace(PTRACE_SETREGSET, child, NT_PRSTATUS, &set) == 0 && run_out(child, 0) == 0);
}

CASE(a_tracer_drops_or_replaces_a_signal)
{
	pid_t child = TRACED(0, signal(SIGUSR1, SIG_IGN); raise(SIGUSR1); raise(SIGTERM); raise(SIGINT));
	siginfo_t info;
	CHECK(resume(PTRACE_CONT, child, 0) == SIGUSR1 && resume(PTRACE_CONT, child, 0) == SIGTERM);
	CHECK(ptrace(PTRACE_GETSIGINFO, child, 0, &info) == 0 && info.si_pid == child);
	FAILS(ptrace(PTRACE_CONT, child, 0, 65), EIO);
	CHECK(resume(PTRACE_CONT, child, 0) == SIGINT && run_out(child, SIGHUP) == -SIGHUP);
}

CASE(a_fault_stops_a_thread_before_it_kills)
{
	char *page = map(1, PROT_NONE);
	pid_t child = TRACED(0, *(volatile char *)page = 1);
	siginfo_t info;
	CHECK(resume(PTRACE_CONT, child, 0) == SIGSEGV);
	CHECK(ptrace(PTRACE_GETSIGINFO, child, 0, &info) == 0 && info.si_addr == page);
	CHECK(run_out(child, SIGSEGV) == -SIGSEGV);
}

CASE(a_tracer_writes_to_a_private_copy_of_what_is_read_only)
{
	volatile long *word = (long *)map(1, PROT_READ);
	void *shared = mmap(NULL, PAGE, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child = TRACED(0, CHECK(*word == 7); FAILS(getcwd((char *)word, 99) ? 0 : -1, EFAULT));
	CHECK(ptrace(PTRACE_POKETEXT, child, word, 7) == 0 && ptrace(PTRACE_PEEKTEXT, child, word, 0) == 7);
	FAILS(ptrace(PTRACE_POKEDATA, child, shared, 7), EIO);
	FAILS(ptrace(PTRACE_PEEKDATA, child, 8, 0), EIO);
	CHECK(*word == 0 && run_out(child, 0) == 0);
}

static void *nothing(void *argument)
{
	return argument;
}

CASE(a_tracer_follows_children_and_threads)
{
	pthread_t thread;
	long options = PTRACE_O_TRACEFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXIT;
	sigset_t quiet;
	CHECK(sigemptyset(&quiet) == 0 && sigaddset(&quiet, SIGCHLD) == 0);
	CHECK(sigprocmask(SIG_BLOCK, &quiet, NULL) == 0);
	pid_t child = TRACED(options, CHECK(finish(SPAWN(_exit(3))) == 3);
			     pthread_create(&thread, NULL, nothing, NULL); pthread_join(thread, NULL));
	int events[] = { AT_EVENT(FORK), AT_EVENT(CLONE) }, statuses[] = { 3, 0 };
	CHECK(ptrace(PTRACE_CONT, child, 0, 0) == 0);
	for (int i = 0; i < 2; i++) {
		CHECK(next_stop(child) == events[i]);
		pid_t born = message(child);
		CHECK(ptrace(PTRACE_CONT, child, 0, 0) == 0 && next_stop(born) == SIGSTOP);
		CHECK(resume(PTRACE_CONT, born, 0) == AT_EVENT(EXIT) && (int)message(born) == statuses[i] << 8);
		CHECK(run_out(born, 0) == statuses[i]);
	}
	CHECK(next_stop(child) == AT_EVENT(EXIT) && run_out(child, 0) == 0);
	FAILS(waitpid(-1, NULL, __WALL), ECHILD);
}

CASE(exec_stops_a_traced_thread)
{
	pid_t plain = TRACED(0, execlp("true", "true", NULL); abort());
	CHECK(resume(PTRACE_CONT, plain, 0) == SIGTRAP && run_out(plain, 0) == 0);
	pid_t asked = TRACED(PTRACE_O_TRACEEXEC, execlp("true", "true", NULL); abort());
	CHECK(resume(PTRACE_CONT, asked, 0) == AT_EVENT(EXEC) && (pid_t)message(asked) == asked);
	CHECK(run_out(asked, 0) == 0);
}

CASE(a_read_goes_on_after_a_tracer_has_come_and_gone)
{
	int ends[2];
	char byte;
	CHECK(pipe(ends) == 0);
	pid_t child = SPAWN(CHECK(read(ends[0], &byte, 1) == 1));
	FAILS(ptrace(PTRACE_CONT, child, 0, 0), ESRCH);
	CHECK(ptrace(PTRACE_ATTACH, child, 0, 0) == 0 && next_stop(child) == SIGSTOP);
	FAILS(ptrace(PTRACE_ATTACH, child, 0, 0), EPERM);
	CHECK(ptrace(PTRACE_DETACH, child, 0, 0) == 0 && ptrace(PTRACE_SEIZE, child, 0, 0) == 0);
	FAILS(ptrace(PTRACE_CONT, child, 0, 0), ESRCH);
	CHECK(resume(PTRACE_INTERRUPT, child, 0) == AT_EVENT(STOP));
	CHECK(ptrace(PTRACE_DETACH, child, 0, 0) == 0 && write(ends[1], "x", 1) == 1 && finish(child) == 0);
}

CASE(a_stop_of_the_process_is_reported_twice_and_can_be_overruled)
{
	pid_t child = TRACED(0, raise(SIGSTOP));
	siginfo_t info;
	CHECK(resume(PTRACE_CONT, child, 0) == SIGSTOP && resume(PTRACE_CONT, child, SIGSTOP) == SIGSTOP);
	FAILS(ptrace(PTRACE_GETSIGINFO, child, 0, &info), EINVAL);
	CHECK(run_out(child, 0) == 0);
}

CASE(the_end_of_a_tracer_frees_or_kills)
{
	int ends[2];
	char byte;
	CHECK(pipe(ends) == 0);
	for (int kills = 0; kills < 2; kills++) {
		pid_t child = SPAWN(CHECK(read(ends[0], &byte, 1) == 1));
		CHECK(finish(SPAWN(CHECK(ptrace(PTRACE_SEIZE, child, 0, kills ? PTRACE_O_EXITKILL : 0) == 0);
				   CHECK(resume(PTRACE_INTERRUPT, child, 0) == AT_EVENT(STOP)))) == 0);
		CHECK(kills || write(ends[1], "x", 1) == 1);
		CHECK(finish(child) == (kills ? -SIGKILL : 0));
	}
}

CASE(a_user_traces_nobody_else)
{
	pid_t parent = getpid();
	FAILS(ptrace(PTRACE_ATTACH, parent, 0, 0), EPERM);
	CHECK(finish(SPAWN(CHECK(setuid(1234) == 0); FAILS(ptrace(PTRACE_SEIZE, parent, 0, 0), EPERM))) == 0);
}

#ifdef __x86_64__
CASE(a_thread_steps_by_one_instruction)
{
	pid_t child = TRACED(0, __asm__ volatile("int3; nop; nop"));
	struct user_regs_struct before, after;
	CHECK(resume(PTRACE_CONT, child, 0) == SIGTRAP && ptrace(PTRACE_GETREGS, child, 0, &before) == 0);
	CHECK(resume(PTRACE_SINGLESTEP, child, 0) == SIGTRAP && ptrace(PTRACE_GETREGS, child, 0, &after) == 0);
	CHECK(after.rip == before.rip + 1 && run_out(child, 0) == 0);
}
#endif
