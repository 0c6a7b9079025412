// SPDX-License-Identifier: GPL-2.0-only
/* Mortise's clock, in nanoseconds, as Linux's clock, timer and delays. */

#include <linux/clockchips.h>
#include <linux/clocksource.h>
#include <linux/delay.h>
#include <linux/sched/clock.h>
#include <linux/timekeeping.h>
#include <asm/container.h>

u64 timer_deadline = U64_MAX;

static u64 read_clock(struct clocksource *source)
{
	return host_now();
}

static struct clocksource clock = {
	.name = "mortise",
	.rating = 400,
	.read = read_clock,
	.mask = CLOCKSOURCE_MASK(64),
	.flags = CLOCK_SOURCE_IS_CONTINUOUS,
};

static int set_timer(unsigned long nanoseconds, struct clock_event_device *device)
{
	timer_deadline = host_now() + nanoseconds;
	return 0;
}

static int stop_timer(struct clock_event_device *device)
{
	timer_deadline = U64_MAX;
	return 0;
}

static struct clock_event_device timer = {
	.name = "mortise",
	.rating = 400,
	.features = CLOCK_EVT_FEAT_ONESHOT,
	.set_next_event = set_timer,
	.set_state_shutdown = stop_timer,
	.set_state_oneshot_stopped = stop_timer,
};

void timer_interrupt(void)
{
	stop_timer(&timer);
	timer.event_handler(&timer);
}

void __init time_init(void)
{
	timer.cpumask = cpumask_of(0);
	clocksource_register_hz(&clock, NSEC_PER_SEC);
	clockevents_config_and_register(&timer, NSEC_PER_SEC, NSEC_PER_USEC, 60 * NSEC_PER_SEC);
}

unsigned long long sched_clock(void)
{
	return host_now();
}

void read_persistent_clock64(struct timespec64 *date)
{
	*date = ns_to_timespec64(host_date());
}

/* A turn of the delay loop is a nanosecond. */
void calibrate_delay(void)
{
	loops_per_jiffy = TICK_NSEC;
}

void __delay(unsigned long nanoseconds)
{
	for (u64 end = host_now() + nanoseconds; host_now() < end;)
		;
}

void __ndelay(unsigned long nanoseconds)
{
	__delay(nanoseconds);
}

void __udelay(unsigned long microseconds)
{
	__delay(microseconds * NSEC_PER_USEC);
}

/* `time` is in 2^-32 of a second. */
void __const_udelay(unsigned long time)
{
	__delay(mul_u64_u32_shr(time, NSEC_PER_SEC, 32));
}
