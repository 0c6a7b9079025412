// SPDX-License-Identifier: GPL-2.0-only
/*
 * Tasks. Each runs on a thread of Mortise's and on that thread's stack, so a switch is one thread
 * ringing another's bell and waiting for its own.
 *
 * A guest is a task with no thread. A caller of the container that may have to sleep becomes one,
 * for the length of its call.
 */

#include <linux/kthread.h>
#include <linux/sched.h>
#include <linux/sched/task.h>
#include <asm/container.h>
#include <asm/switch_to.h>

/* The room that __builtin_setjmp needs. */
#define JUMP_WORDS 5

struct task_struct *running_task = &init_task;
static struct task_struct *previous_task;
static struct task_struct *guests[HOST_GUESTS];

/* Marks a guest, and is never run. */
static int await_caller(void *unused)
{
	BUG();
}

int copy_thread(struct task_struct *task, const struct kernel_clone_args *arguments)
{
	task->thread = (struct thread_struct) { .body = arguments->fn, .argument = arguments->fn_arg };
	task->thread.bell = arguments->fn == await_caller ? host_bell_new() : host_thread_new();
	return task->thread.bell ? 0 : -ENOMEM;
}

struct task_struct *__switch_to(struct task_struct *from, struct task_struct *to)
{
	/* Once the bell has rung, the other thread has the processor and may free `from`. */
	struct thread_struct own = from->thread;
	bool is_over = own.is_leaving || READ_ONCE(from->__state) == TASK_DEAD;

	if (is_visiting)
		panic("a driver slept where it may not");
	previous_task = from;
	running_task = to;
	host_ring(to->thread.bell);
	if (is_over)
		__builtin_longjmp(own.way_out, 1);
	host_await(own.bell);
	return previous_task;
}

void mortise_task_run(void)
{
	void *way_out[JUMP_WORDS];

	if (__builtin_setjmp(way_out))
		return;
	current->thread.way_out = way_out;
	schedule_tail(previous_task);
	current->thread.body(current->thread.argument);
	do_exit(0);
}

void __init guests_create(void)
{
	for (int index = 0; index < HOST_GUESTS; index++) {
		struct kernel_clone_args arguments = {
			.flags = CLONE_FS | CLONE_FILES | CLONE_VM | CLONE_UNTRACED,
			.fn = await_caller,
			.name = "guest",
			.kthread = 1,
		};

		guests[index] = copy_process(NULL, 0, NUMA_NO_NODE, &arguments);
		if (IS_ERR(guests[index]))
			panic("no memory for a guest");
	}
}

u64 mortise_guest_wake(u32 guest)
{
	struct task_struct *task = guests[guest];

	task->thread.is_leaving = false;
	if (READ_ONCE(task->__state) == TASK_NEW)
		wake_up_new_task(task);
	else
		wake_up_state(task, TASK_PARKED);
	return task->thread.bell;
}

void mortise_guest_run(void (*work)(void *), void *argument)
{
	void *way_out[JUMP_WORDS];

	if (__builtin_setjmp(way_out))
		return;
	current->thread.way_out = way_out;
	/* It ends the switch to this task, as it does for one that is new. */
	schedule_tail(previous_task);
	work(argument);
	current->thread.is_leaving = true;
	/* No stray wake-up reaches a task in this state. */
	set_special_state(TASK_PARKED);
	schedule();
	BUG();
}
