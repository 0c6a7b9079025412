// SPDX-License-Identifier: GPL-2.0-only
/* From mortise_boot() to the moment at which Linux would start its first program; and its log. */

#include <linux/console.h>
#include <linux/delay.h>
#include <linux/kobject.h>
#include <linux/memblock.h>
#include <linux/mm.h>
#include <linux/of.h>
#include <linux/of_fdt.h>
#include <linux/panic_notifier.h>
#include <linux/pci.h>
#include <linux/platform_device.h>
#include <linux/sched/signal.h>
#include <linux/start_kernel.h>
#include <asm/container.h>
#include <asm/setup.h>

/* A USB hub waits 100 ms for power and 100 ms more for a steady contact, in no task. */
#define USB_QUIET_MS 300
#define USB_PATIENCE_ROUNDS 20

struct host_machine host_machine;
unsigned long arena_offset, arena_first_pfn, device_window;
void *empty_zero_page;

void mortise_boot(const struct host_machine *machine)
{
	host_machine = *machine;
	init_task.thread.bell = host_bell_new();
	start_kernel();
}

static void write_log(struct console *console, const char *text, unsigned int bytes)
{
	host_log(text, bytes);
}

static struct console log = { .name = "mortise", .write = write_log, .flags = CON_PRINTBUFFER };

static int abort_container(struct notifier_block *block, unsigned long event, void *message)
{
	host_abort(message, strlen(message));
}

static struct notifier_block on_panic = { .notifier_call = abort_container };

void __init setup_arch(char **command_line)
{
	unsigned long zones[MAX_NR_ZONES] = {};

	console_loglevel = LOGLEVEL_NOTICE;
	register_console(&log);
	atomic_notifier_chain_register(&panic_notifier_list, &on_panic);
	strscpy(boot_command_line, host_machine.command_line, COMMAND_LINE_SIZE);
	*command_line = boot_command_line;

	device_window = host_machine.device_window;
	arena_offset = host_machine.address - host_machine.physical;
	min_low_pfn = arena_first_pfn = PFN_DOWN(host_machine.physical);
	max_pfn = max_low_pfn = PFN_DOWN(host_machine.physical + host_machine.bytes);
	max_mapnr = max_pfn - min_low_pfn;
	high_memory = pfn_to_virt(max_pfn);
	memblock_add(host_machine.physical, host_machine.bytes);
	empty_zero_page = memblock_alloc(PAGE_SIZE, PAGE_SIZE);

	initial_boot_params = host_machine.device_tree;
	unflatten_device_tree();
	/* Otherwise sysfs would offer the blob, which nobody can read here. */
	initial_boot_params = NULL;
	zones[ZONE_NORMAL] = max_pfn;
	free_area_init(zones);
}

void __init mem_init(void)
{
	memblock_free_all();
}

/* What drivers say is worth a place in the log, and what the core said before them was not. */
static int __init hear_drivers(void)
{
	console_loglevel = LOGLEVEL_DEBUG;
	return 0;
}
fs_initcall_sync(hear_drivers);

static bool __init is_any_task_busy(void)
{
	struct task_struct *task;

	for_each_process(task)
		if (READ_ONCE(task->__state) == TASK_UNINTERRUPTIBLE)
			return true;
	return false;
}

static void __init await_probes(void)
{
	wait_for_device_probe();
	for (int round = 0; IS_ENABLED(CONFIG_USB) && round < USB_PATIENCE_ROUNDS; round++) {
		u64 events = atomic64_read(&uevent_seqnum);

		msleep(USB_QUIET_MS);
		wait_for_device_probe();
		if (events == atomic64_read(&uevent_seqnum) && !is_any_task_busy())
			break;
	}
}

static int __init count_undriven(struct device *device, void *count)
{
	/* Of the tree, only nodes with registers were claimed. The others lead to them. */
	bool is_claimed = dev_is_pci(device) ||
		(of_property_present(device->of_node, "reg") &&
		 !of_property_present(device->of_node, "interrupt-controller"));

	if (is_claimed && !device->driver) {
		dev_err(device, "no driver of this container has taken the device\n");
		++*(u32 *)count;
	}
	return 0;
}

/* It never returns, since Linux would go on to look for a root and a program. */
static int __init take_over(void)
{
	u32 undriven = 0;

	await_probes();
	bus_for_each_dev(&pci_bus_type, NULL, &undriven, count_undriven);
	bus_for_each_dev(&platform_bus_type, NULL, &undriven, count_undriven);
	system_state = SYSTEM_RUNNING;
	guests_create();
	host_booted(undriven);
	for (;;) {
		set_current_state(TASK_IDLE);
		schedule();
	}
	return 0;
}
late_initcall_sync(take_over);
