// SPDX-License-Identifier: GPL-2.0-only
/*
 * Lending a UFS controller to its twin driver.
 *
 * For the length of a loan, a worker holds the locks that Linux's driver needs to send anything.
 * Afterwards it puts the controller's registers back, whatever state the twin has left them in.
 */

#include <linux/blk-mq.h>
#include <linux/iopoll.h>
#include <linux/pci.h>
#include <linux/pm_runtime.h>
#include <scsi/scsi_device.h>
#include <scsi/scsi_host.h>
#include <ufs/ufshcd.h>
#include "disks.h"

#define FATAL (UFSHCD_ERROR_MASK | UIC_LINK_LOST)

/* How long a request that the twin has left behind may take, and how often to look. */
#define PATIENCE_US (5 * USEC_PER_SEC)
#define POLL_US USEC_PER_MSEC

static struct {
	struct ufs_hba *controller;
	struct completion begun, ended;
	int status;
} loan;

/* NULL unless it is a unit of a UFS controller on PCI. */
static struct scsi_device *unit_of(struct host_disk *disk)
{
	struct device *parent = disk_to_dev(disk_of(disk)->device->bd_disk)->parent;
	struct scsi_device *unit;

	if (!IS_ENABLED(CONFIG_SCSI_UFSHCD) || !parent || !scsi_is_sdev_device(parent))
		return NULL;
	unit = to_scsi_device(parent);
	return !strcmp(unit->host->hostt->name, UFSHCD) && dev_is_pci(unit->host->dma_dev) ? unit : NULL;
}

static u32 outstanding(struct ufs_hba *controller)
{
	return ufshcd_readl(controller, REG_UTP_TRANSFER_REQ_DOOR_BELL);
}

/* The twin must find its slot free, or it would take another request's end for that of its own. */
static bool is_at_rest(struct ufs_hba *controller)
{
	return controller->ufshcd_state == UFSHCD_STATE_OPERATIONAL && !controller->eh_flags &&
		!controller->outstanding_reqs && !outstanding(controller) && !controller->mcq_enabled;
}

/*
 * Returns whether the controller is sound. It has Linux's list again in any case, because a command
 * of Linux's that has waited for the loan may be sent before the reset.
 */
static bool restore(struct ufs_hba *controller, u32 interrupts)
{
	u32 left;
	bool is_sound = !read_poll_timeout(outstanding, left, !left, POLL_US, PATIENCE_US, false, controller) &&
		!(ufshcd_readl(controller, REG_INTERRUPT_STATUS) & FATAL);

	ufshcd_writel(controller, 0, REG_UTP_TRANSFER_REQ_LIST_RUN_STOP);
	ufshcd_writel(controller, lower_32_bits(controller->utrdl_dma_addr), REG_UTP_TRANSFER_REQ_LIST_BASE_L);
	ufshcd_writel(controller, upper_32_bits(controller->utrdl_dma_addr), REG_UTP_TRANSFER_REQ_LIST_BASE_H);
	ufshcd_writel(controller, UTP_TRANSFER_REQ_LIST_RUN_STOP_BIT, REG_UTP_TRANSFER_REQ_LIST_RUN_STOP);
	ufshcd_writel(controller, UTP_TRANSFER_REQ_COMPL, REG_INTERRUPT_STATUS);
	ufshcd_writel(controller, interrupts, REG_INTERRUPT_ENABLE);
	return is_sound;
}

/* Lasts until the loan ends, and returns whether the controller is sound then. */
static bool stand_aside(struct ufs_hba *controller)
{
	u32 interrupts = ufshcd_readl(controller, REG_INTERRUPT_ENABLE);
	bool is_sound;

	disable_irq(controller->irq);
	loan.status = 0;
	complete(&loan.begun);
	wait_for_completion_state(&loan.ended, TASK_IDLE);
	is_sound = restore(controller, interrupts);
	if (!is_sound)
		ufshcd_hba_stop(controller);
	enable_irq(controller->irq);
	return is_sound;
}

static void keep_loan(struct work_struct *work)
{
	struct ufs_hba *controller = loan.controller;
	struct device *power;
	bool is_sound = true;

	if (!IS_ENABLED(CONFIG_SCSI_UFSHCD))
		return;
	power = &controller->ufs_device_wlun->sdev_gendev;
	pm_runtime_get_sync(power);
	ufshcd_hold(controller);
	blk_mq_quiesce_tagset(&controller->host->tag_set);
	down_write(&controller->clk_scaling_lock);
	mutex_lock(&controller->uic_cmd_mutex);
	if (is_at_rest(controller))
		is_sound = stand_aside(controller);
	mutex_unlock(&controller->uic_cmd_mutex);
	up_write(&controller->clk_scaling_lock);
	blk_mq_unquiesce_tagset(&controller->host->tag_set);
	if (!is_sound) {
		dev_warn(controller->dev, "resetting the controller that its twin has given back\n");
		ufshcd_link_recovery(controller);
	}
	ufshcd_release(controller);
	pm_runtime_put(power);
	complete(&loan.begun);
}

static DECLARE_WORK(keeper, keep_loan);

int mortise_ufs_unit(struct host_disk *disk)
{
	struct scsi_device *unit = unit_of(disk);

	return unit ? unit->lun : -EOPNOTSUPP;
}

int mortise_ufs_lend(struct host_disk *disk)
{
	struct scsi_device *unit = unit_of(disk);

	if (!unit)
		return -EOPNOTSUPP;
	mortise_ufs_reclaim();
	loan.controller = shost_priv(unit->host);
	loan.status = -EBUSY;
	init_completion(&loan.begun);
	init_completion(&loan.ended);
	queue_work(system_unbound_wq, &keeper);
	wait_for_completion(&loan.begun);
	return loan.status ?: PCI_SLOT(to_pci_dev(unit->host->dma_dev)->devfn);
}

void mortise_ufs_reclaim(void)
{
	if (!loan.controller)
		return;
	complete(&loan.ended);
	flush_work(&keeper);
	loan.controller = NULL;
}
