// SPDX-License-Identifier: GPL-2.0-only
/* A PCI bus that has the container's functions and no others, each in a slot of its own. */

#include <linux/irq.h>
#include <linux/msi.h>
#include <linux/pci.h>
#include <asm/container.h>

static bool is_present(unsigned int devfn)
{
	return PCI_FUNC(devfn) == 0 && PCI_SLOT(devfn) < host_machine.functions;
}

static int read_configuration(struct pci_bus *bus, unsigned int devfn, int at, int bytes, u32 *value)
{
	if (!is_present(devfn) || host_configuration_read(PCI_SLOT(devfn), at, bytes, value))
		return PCIBIOS_DEVICE_NOT_FOUND;
	return PCIBIOS_SUCCESSFUL;
}

static int write_configuration(struct pci_bus *bus, unsigned int devfn, int at, int bytes, u32 value)
{
	if (!is_present(devfn) || host_configuration_write(PCI_SLOT(devfn), at, bytes, value))
		return PCIBIOS_DEVICE_NOT_FOUND;
	return PCIBIOS_SUCCESSFUL;
}

static struct pci_ops configuration = { .read = read_configuration, .write = write_configuration };

static int map_pin(const struct pci_dev *device, u8 slot, u8 pin)
{
	return max(irq_for_pin(PCI_SLOT(device->devfn)), 0);
}

int arch_setup_msi_irq(struct pci_dev *device, struct msi_desc *entry)
{
	int function = PCI_SLOT(device->devfn), irq = irq_for_message(function), error;
	struct msi_msg message = {};
	u64 address;

	if (irq < 0)
		return irq;
	error = host_connect_message(irq, function, entry->msi_index, &address, &message.data);
	if (error) {
		irq_free_desc(irq);
		return error;
	}
	message.address_lo = lower_32_bits(address);
	message.address_hi = upper_32_bits(address);
	irq_set_msi_desc(irq, entry);
	pci_write_msi_msg(irq, &message);
	return 0;
}

void arch_teardown_msi_irq(unsigned int irq)
{
	irq_get_msi_desc(irq)->irq = 0;
	irq_free_desc(irq);
}

int pcibios_device_add(struct pci_dev *device)
{
	device->dev.dma_coherent = true;
	return 0;
}

static int __init scan_bus(void)
{
	static struct resource buses = { .flags = IORESOURCE_BUS };
	struct pci_host_bridge *bridge;
	int error;

	if (!host_machine.functions)
		return 0;
	bridge = pci_alloc_host_bridge(0);
	if (!bridge)
		return -ENOMEM;
	pci_add_resource(&bridge->windows, &iomem_resource);
	pci_add_resource(&bridge->windows, &buses);
	bridge->ops = &configuration;
	bridge->map_irq = map_pin;
	error = pci_scan_root_bus_bridge(bridge);
	if (error)
		return error;
	/* Mortise has placed the registers, and they cannot move. */
	pci_bus_claim_resources(bridge->bus);
	pci_bus_add_devices(bridge->bus);
	return 0;
}
subsys_initcall(scan_bus);
