// SPDX-License-Identifier: GPL-2.0-only
/* What Linux wants of every architecture, and means little in a container. */

#include <linux/cpu.h>
#include <linux/ptrace.h>
#include <linux/reboot.h>
#include <linux/sched/debug.h>

/* sysfs describes the processor, so there has to be one. */
static int __init add_processor(void)
{
	static struct cpu processor;

	return register_cpu(&processor, 0);
}
subsys_initcall(add_processor);

/* Mortise prints the backtrace when the container dies. */
void show_stack(struct task_struct *task, unsigned long *stack, const char *level)
{
}

void show_regs(struct pt_regs *registers)
{
}

void ptrace_disable(struct task_struct *task)
{
}

long arch_ptrace(struct task_struct *task, long request, unsigned long address, unsigned long data)
{
	return -EIO;
}

void flush_thread(void)
{
}

void machine_restart(char *command)
{
	panic("a driver asked for a reboot");
}

void machine_halt(void)
{
	panic("a driver asked for a halt");
}

void machine_power_off(void)
{
	panic("a driver asked for the power to be cut");
}
