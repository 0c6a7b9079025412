// SPDX-License-Identifier: GPL-2.0-only
/* Interrupts: messages and pins of PCI functions, and lines that a device tree names. */

#include <linux/interrupt.h>
#include <linux/irq.h>
#include <linux/irqdomain.h>
#include <linux/msi.h>
#include <linux/of.h>
#include <asm/container.h>

static u32 function_of(struct irq_data *data)
{
	return (unsigned long)irq_data_get_irq_chip_data(data);
}

/*
 * After a restart, a device still has the addresses that the last instance gave it. Drivers reset
 * their devices before they ask for an interrupt, so that is when it is let at memory again.
 */
static int request_message(struct irq_data *data)
{
	return host_function_ready(function_of(data));
}

static int request_pin(struct irq_data *data)
{
	return request_message(data) ?: host_connect_pin(data->irq, function_of(data));
}

static int request_line(struct irq_data *data)
{
	return host_connect_line(data->irq, data->hwirq);
}

/* Mortise does that when it fires. */
static void mask_wire(struct irq_data *data)
{
}

static void unmask_wire(struct irq_data *data)
{
	host_unmask(data->irq);
}

static struct irq_chip message_chip = {
	.name = "message",
	.irq_request_resources = request_message,
	.irq_mask = pci_msi_mask_irq,
	.irq_unmask = pci_msi_unmask_irq,
};

static struct irq_chip pin_chip = {
	.name = "pin",
	.irq_request_resources = request_pin,
	.irq_mask = mask_wire,
	.irq_unmask = unmask_wire,
};

static struct irq_chip line_chip = {
	.name = "line",
	.irq_request_resources = request_line,
	.irq_mask = mask_wire,
	.irq_unmask = unmask_wire,
};

static int irq_of_function(u32 function, struct irq_chip *chip, irq_flow_handler_t flow)
{
	int irq = irq_alloc_desc_from(1, NUMA_NO_NODE);

	if (irq > 0) {
		irq_set_chip_and_handler(irq, chip, flow);
		irq_set_chip_data(irq, (void *)(unsigned long)function);
		/* Then enable_irq() always unmasks, which takes a line back from a twin. */
		irq_modify_status(irq, IRQ_NOREQUEST, IRQ_DISABLE_UNLAZY);
	}
	return irq;
}

int irq_for_pin(u32 function)
{
	return irq_of_function(function, &pin_chip, handle_level_irq);
}

int irq_for_message(u32 function)
{
	return irq_of_function(function, &message_chip, handle_simple_irq);
}

/* A GIC's cells are a kind, of which zero is "shared", a number, and flags that Mortise has read. */
static int translate_line(struct irq_domain *domain, struct device_node *node, const u32 *cells,
			  unsigned int count, unsigned long *number, unsigned int *trigger)
{
	if (count != 3 || cells[0] != 0)
		return -EINVAL;
	*number = cells[1];
	return 0;
}

static int map_line(struct irq_domain *domain, unsigned int irq, irq_hw_number_t number)
{
	irq_set_chip_and_handler(irq, &line_chip, handle_level_irq);
	return 0;
}

static const struct irq_domain_ops lines = { .xlate = translate_line, .map = map_line };

void __init init_IRQ(void)
{
	struct device_node *controller;

	for_each_node_with_property(controller, "interrupt-controller")
		irq_domain_add_tree(controller, &lines, NULL);
}
