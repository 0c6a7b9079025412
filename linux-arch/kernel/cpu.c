// SPDX-License-Identifier: GPL-2.0-only
/*
 * The one processor. The idle task's thread takes every interrupt, and lends the processor to
 * visitors while it sleeps: callers of the container that have something quick to do.
 */

#include <linux/cpu.h>
#include <linux/hardirq.h>
#include <linux/irq.h>
#include <linux/jiffies.h>
#include <linux/sched.h>
#include <asm/container.h>

/* For so long after a visit, the idle task looks at each tick for timers that visitors have set. */
#define ATTENTIVE_JIFFIES 3

unsigned long interrupts_enabled;
bool is_visiting;

static unsigned long last_visit = INITIAL_JIFFIES;
static bool is_attentive;

static void take_interrupts(unsigned long causes)
{
	static struct pt_regs none;
	struct pt_regs *outer = set_irq_regs(&none);

	irq_enter();
	if (host_now() >= timer_deadline)
		timer_interrupt();
	/* Cause zero is a plain ring. */
	for (causes &= ~1UL; causes; causes &= causes - 1)
		generic_handle_irq(__ffs(causes));
	irq_exit();
	set_irq_regs(outer);
}

void arch_cpu_idle(void)
{
	u64 deadline = timer_deadline;

	is_attentive = time_before(jiffies, last_visit + ATTENTIVE_JIFFIES);
	if (is_attentive)
		deadline = min(deadline, host_now() + TICK_NSEC);
	take_interrupts(host_idle(deadline));
}

void cpu_relax(void)
{
	if (irqs_disabled() || is_visiting)
		return;
	local_irq_disable();
	take_interrupts(host_poll());
	local_irq_enable();
}

void mortise_visit(void (*work)(void *), void *argument)
{
	bool was_attentive = is_attentive;

	is_visiting = is_attentive = true;
	if (!was_attentive) {
		/* This brings jiffies up to date. */
		irq_enter();
		irq_exit();
	}
	last_visit = jiffies;
	local_irq_enable();
	/* It also keeps cond_resched() from switching. */
	local_bh_disable();
	work(argument);
	local_bh_enable();
	local_irq_disable();
	is_visiting = false;
	if (!was_attentive || need_resched())
		host_ring(host_machine.interrupts);
}
