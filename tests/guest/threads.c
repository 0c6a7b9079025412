/* Threads: their births and ends, the signals among them, and the futexes that they sleep on. */

#include "check.h"
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

static pthread_t start(void *(*body)(void *), void *argument)
{
	pthread_t thread;
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 128 << 10);
	if (pthread_create(&thread, &attributes, body, argument) != 0)
		abort();
	return thread;
}

static long join(pthread_t thread)
{
	void *result;
	CHECK(pthread_join(thread, &result) == 0);
	return (long)result;
}

static long futex(void *word, int operation, int value, long fourth, void *second, int last)
{
	return syscall(SYS_futex, word, operation, value, fourth, second, last);
}

static void *idle([[maybe_unused]] void *unused)
{
	for (;;)
		pause();
	return NULL;
}

static void *spin(void *counter)
{
	for (;;)
		atomic_fetch_add((atomic_long *)counter, 1);
	return NULL;
}

static long total;

static void *add_under(void *lock)
{
	for (int i = 0; i < 300; i++) {
		CHECK(pthread_mutex_lock(lock) == 0);
		long seen = total;
		if (i % 8 == 0)
			sched_yield();
		total = seen + 1;
		CHECK(pthread_mutex_unlock(lock) == 0);
	}
	return (void *)(long)gettid();
}

static pthread_mutex_t *new_lock(int protocol, int robustness)
{
	pthread_mutex_t *lock = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_mutexattr_t attributes;
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setprotocol(&attributes, protocol);
	pthread_mutexattr_setrobust(&attributes, robustness);
	if (robustness == PTHREAD_MUTEX_ROBUST)
		pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	CHECK(pthread_mutex_init(lock, &attributes) == 0);
	return lock;
}

static const int protocols[] = { PTHREAD_PRIO_NONE, PTHREAD_PRIO_INHERIT };

CASE(a_mutex_excludes_with_or_without_inheritance)
{
	for (size_t p = 0; p < LENGTH(protocols); p++) {
		pthread_mutex_t *lock = new_lock(protocols[p], PTHREAD_MUTEX_STALLED);
		pthread_t threads[6];
		total = 0;
		for (size_t i = 0; i < LENGTH(threads); i++)
			threads[i] = start(add_under, lock);
		for (size_t i = 0; i < LENGTH(threads); i++)
			CHECK(join(threads[i]) != getpid());
		CHECK(total == 300 * LENGTH(threads));
	}
}

CASE(a_robust_mutex_passes_on_when_its_owner_is_killed)
{
	for (size_t p = 0; p < LENGTH(protocols); p++) {
		pthread_mutex_t *lock = new_lock(protocols[p], PTHREAD_MUTEX_ROBUST);
		atomic_int *held = (atomic_int *)(lock + 1);
		pid_t owner = SPAWN(pthread_mutex_lock(lock); *held = 1; usleep(50000); raise(SIGKILL));
		while (!*held)
			usleep(1000);
		CHECK(pthread_mutex_lock(lock) == EOWNERDEAD);
		CHECK(pthread_mutex_consistent(lock) == 0 && pthread_mutex_unlock(lock) == 0);
		CHECK(finish(owner) == -SIGKILL);
	}
}

CASE(a_robust_list_that_runs_in_a_circle_is_still_released)
{
	struct { struct robust_list link; int word; } *locks =
		mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct robust_list_head head = { { &locks[0].link }, sizeof locks->link, NULL };
	CHECK(finish(SPAWN({
		for (int i = 0; i < 9; i++)
			locks[i].link.next = &locks[i < 8 ? i + 1 : 2].link, locks[i].word = gettid();
		CHECK(syscall(SYS_set_robust_list, &head, sizeof head) == 0);
	})) == 0);
	for (int i = 0; i < 9; i++)
		CHECK(locks[i].word == FUTEX_OWNER_DIED);
}

static void *sleep_on(void *word)
{
	return (void *)futex(word, FUTEX_WAIT_PRIVATE, 0, 0, NULL, 0);
}

CASE(sleepers_are_requeued_and_woken_by_the_count)
{
	static int first, second;
	static pthread_t threads[200];
	long moved = 0;
	for (size_t i = 0; i < LENGTH(threads); i++)
		threads[i] = start(sleep_on, &first);
	for (; moved < (long)LENGTH(threads); sched_yield())
		moved += futex(&first, FUTEX_CMP_REQUEUE_PRIVATE, 0, 50, &second, 0);
	FAILS(futex(&first, FUTEX_CMP_REQUEUE_PRIVATE, 0, 1, &second, 1), EAGAIN);
	CHECK(futex(&first, FUTEX_WAKE_PRIVATE, 1, 0, NULL, 0) == 0);
	CHECK(futex(&second, FUTEX_WAKE_PRIVATE, 3, 0, NULL, 0) == 3);
	int add_five_if_zero = FUTEX_OP(FUTEX_OP_ADD, 5, FUTEX_OP_CMP_EQ, 0);
	CHECK(futex(&first, FUTEX_WAKE_OP_PRIVATE, 1, 7, &second, add_five_if_zero) == 7 && second == 5);
	CHECK(futex(&second, FUTEX_WAKE_PRIVATE, 1000, 0, NULL, 0) == 190);
	for (size_t i = 0; i < LENGTH(threads); i++)
		CHECK(join(threads[i]) == 0);
}

static int condition, owned;

static void *wait_to_own([[maybe_unused]] void *unused)
{
	CHECK(futex(&condition, FUTEX_WAIT_REQUEUE_PI_PRIVATE, 0, 0, &owned, 0) == 0);
	CHECK((owned & FUTEX_TID_MASK) == gettid());
	return (void *)futex(&owned, FUTEX_UNLOCK_PI_PRIVATE, 0, 0, NULL, 0);
}

CASE(a_sleeper_that_is_requeued_to_a_lock_wakes_as_its_owner)
{
	pthread_t thread = start(wait_to_own, NULL);
	CHECK(futex(&owned, FUTEX_LOCK_PI_PRIVATE, 0, 0, NULL, 0) == 0);
	FAILS(futex(&owned, FUTEX_LOCK_PI_PRIVATE, 0, 0, NULL, 0), EDEADLK);
	while (futex(&condition, FUTEX_CMP_REQUEUE_PI_PRIVATE, 1, 0, &owned, 0) == 0)
		usleep(1000);
	CHECK(futex(&owned, FUTEX_UNLOCK_PI_PRIVATE, 0, 0, NULL, 0) == 0);
	CHECK(join(thread) == 0 && owned == 0);
	FAILS(futex(&owned, FUTEX_UNLOCK_PI_PRIVATE, 0, 0, NULL, 0), EPERM);
}

static void *fork_and_end(void *child)
{
	usleep(30000);
	*(pid_t *)child = SPAWN(pause());
	return NULL;
}

CASE(a_thread_can_be_joined_although_its_stack_was_copied_on_write)
{
	pid_t child;
	join(start(fork_and_end, &child));
	kill(child, SIGKILL);
	CHECK(finish(child) == -SIGKILL);
}

static void *outlive(void *first)
{
	join((pthread_t)first);
	exit(7);
}

static void *exit_group([[maybe_unused]] void *unused)
{
	_exit(8);
}

static void *run_shell([[maybe_unused]] void *unused)
{
	char script[64];
	sprintf(script, "test $$ = %d && exit 9", getpid());
	execl("/bin/sh", "sh", "-c", script, NULL);
	abort();
}

CASE(any_thread_can_outlive_end_or_replace_the_others)
{
	atomic_long count;
	CHECK(finish(SPAWN(start(outlive, (void *)pthread_self()); pthread_exit(NULL))) == 7);
	CHECK(finish(SPAWN(start(spin, &count); start(exit_group, NULL); idle(NULL))) == 8);
	CHECK(finish(SPAWN(start(spin, &count); start(run_shell, NULL); idle(NULL))) == 9);
	CHECK(finish(SPAWN(start(idle, NULL); run_shell(NULL))) == 9);
}

CASE(a_stop_is_reported_when_every_thread_has_stopped)
{
	atomic_long *count = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child = SPAWN(start(spin, count); start(spin, count); idle(NULL));
	for (int round = 0, status; round < 3; round++) {
		for (long before = *count; *count == before;)
			usleep(1000);
		kill(child, SIGSTOP);
		CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
		long stopped = *count;
		usleep(20000);
		CHECK(*count == stopped);
		kill(child, SIGCONT);
	}
	kill(child, SIGTERM);
	CHECK(finish(child) == -SIGTERM);
}

static atomic_int handled_by;

static void note_thread([[maybe_unused]] int signal)
{
	handled_by = gettid();
}

static void *await_handler([[maybe_unused]] void *unused)
{
	while (!handled_by)
		usleep(1000);
	return (void *)(long)gettid();
}

CASE(a_signal_for_the_process_goes_to_a_thread_that_does_not_block_it)
{
	sigset_t set;
	on_signal(SIGUSR1, note_thread, 0);
	pthread_t thread = start(await_handler, NULL);
	sigfillset(&set);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	kill(getpid(), SIGUSR1);
	long tid = join(thread);
	CHECK(tid == handled_by);
}

static void *become_user([[maybe_unused]] void *unused)
{
	CHECK(syscall(SYS_setuid, 5) == 0);
	FAILS(kill(getppid(), 0), EPERM);
	return (void *)(long)getuid();
}

CASE(a_thread_has_credentials_of_its_own)
{
	CHECK(join(start(become_user, NULL)) == 5);
	CHECK(getuid() == 0 && kill(getppid(), 0) == 0);
}

static int end_at_once([[maybe_unused]] void *unused)
{
	return 3;
}

CASE(a_child_that_ends_with_another_signal_needs_wclone)
{
	int status;
	on_signal(SIGUSR1, note_thread, SA_RESTART);
	pid_t child = clone(end_at_once, map(4, PROT_READ | PROT_WRITE) + 4 * PAGE, SIGUSR1, NULL);
	FAILS(waitpid(child, &status, 0), ECHILD);
	CHECK(waitpid(child, &status, __WCLONE) == child && WEXITSTATUS(status) == 3);
	CHECK(handled_by == gettid());
}

CASE(a_thread_runs_on_the_core_that_it_is_confined_to)
{
	cpu_set_t all, one;
	CHECK(sched_getaffinity(0, sizeof all, &all) == 0);
	for (int core = 0; core < CPU_COUNT(&all); core++) {
		CPU_ZERO(&one);
		CPU_SET(core, &one);
		CHECK(sched_setaffinity(0, sizeof one, &one) == 0 && sched_getcpu() == core);
	}
	CPU_ZERO(&one);
	FAILS(sched_setaffinity(0, sizeof one, &one), EINVAL);
	FAILS(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0), EPERM);
	CHECK(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0);
	CHECK(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0);
	CHECK(sched_getcpu() == CPU_COUNT(&all) - 1);
}
