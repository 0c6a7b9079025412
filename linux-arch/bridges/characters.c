// SPDX-License-Identifier: GPL-2.0-only
/* Linux's character devices. One that can be polled is opened so that it never waits. */

#include <linux/blkdev.h>
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/init_syscalls.h>
#include <linux/major.h>
#include <linux/poll.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <drivers/base/base.h>
#include <asm/host.h>

/* No driver waits on more. */
#define MAX_QUEUES 4
/* Any address will do for a buffer, but for zero. */
#define BUFFER_ADDRESS PAGE_SIZE

struct host_file {
	struct file *file;
	u64 token;
	poll_table table;
	struct work_struct publisher;
	int queue_count;
	struct watched_queue {
		wait_queue_entry_t entry;
		wait_queue_head_t *head;
	} queues[MAX_QUEUES];
};

static char *in_window(const void __user *address, unsigned long bytes)
{
	struct user_window *window = &current->thread.user;
	unsigned long offset = (unsigned long)address - window->address;

	return offset <= window->bytes && bytes <= window->bytes - offset ? window->contents + offset : NULL;
}

unsigned long raw_copy_from_user(void *to, const void __user *from, unsigned long bytes)
{
	char *source = in_window(from, bytes);

	if (!source)
		return bytes;
	memcpy(to, source, bytes);
	return 0;
}

unsigned long raw_copy_to_user(void __user *to, const void *from, unsigned long bytes)
{
	struct user_window *window = &current->thread.user;
	char *target = in_window(to, bytes);

	if (!target)
		return bytes;
	memcpy(target, from, bytes);
	window->stored = max(window->stored, (unsigned long)(target - window->contents) + bytes);
	return 0;
}

static void __user *open_window(unsigned long address, void *contents, size_t bytes)
{
	current->thread.user = (struct user_window) { address, bytes, contents };
	return (void __user *)address;
}

/* Mortise has its own of those that every Linux has, and USB devices come and go. */
static bool is_offered(struct device *device)
{
	unsigned int major = MAJOR(device->devt);

	return major > MEM_MAJOR && major != TTYAUX_MAJOR && device->class && device->class != &block_class;
}

int mortise_node(u32 index, struct host_node *into)
{
	struct kobject *object;

	list_for_each_entry(object, &devices_kset->list, entry) {
		struct device *device = kobj_to_dev(object);
		const char *allocated = NULL;
		umode_t mode;
		kuid_t user;
		kgid_t group;

		if (!is_offered(device) || index-- != 0)
			continue;
		strscpy(into->name, device_get_devnode(device, &mode, &user, &group, &allocated) ?: "");
		kfree(allocated);
		strscpy(into->subsystem, device->class->name);
		into->major = MAJOR(device->devt);
		into->minor = MINOR(device->devt);
		return 0;
	}
	return -ENXIO;
}

static void publish(struct host_file *open)
{
	if (file_can_poll(open->file))
		host_publish(open->token, (__force u32)vfs_poll(open->file, NULL));
}

static void publish_later(struct work_struct *work)
{
	publish(container_of(work, struct host_file, publisher));
}

static int note_wake(wait_queue_entry_t *entry, unsigned int mode, int flags, void *key)
{
	schedule_work(&((struct host_file *)entry->private)->publisher);
	return 0;
}

static void watch_queue(struct file *file, wait_queue_head_t *head, poll_table *table)
{
	struct host_file *open = container_of(table, struct host_file, table);
	struct watched_queue *queue = &open->queues[open->queue_count];

	if (WARN_ON(open->queue_count == MAX_QUEUES))
		return;
	open->queue_count++;
	init_waitqueue_func_entry(&queue->entry, note_wake);
	queue->entry.private = open;
	queue->head = head;
	add_wait_queue(head, &queue->entry);
}

int mortise_open(u32 major, u32 minor, u64 token, struct host_file **opened)
{
	struct host_file *open = kzalloc(sizeof(*open), GFP_KERNEL);
	char path[32];
	int error;

	if (!open)
		return -ENOMEM;
	snprintf(path, sizeof(path), "/c%u.%u", major, minor);
	/* It may be there already, and any other failure fails the open. */
	init_mknod(path, S_IFCHR | 0600, new_encode_dev(MKDEV(major, minor)));
	open->file = filp_open(path, O_RDWR | O_NONBLOCK, 0);
	if (open->file == ERR_PTR(-EINVAL) || open->file == ERR_PTR(-EPERM))
		open->file = filp_open(path, O_RDONLY | O_NONBLOCK, 0);
	error = PTR_ERR_OR_ZERO(open->file);
	if (error) {
		kfree(open);
		return error;
	}
	*opened = open;
	open->token = token;
	INIT_WORK(&open->publisher, publish_later);
	if (!file_can_poll(open->file)) {
		open->file->f_flags &= ~O_NONBLOCK;
		return false;
	}
	init_poll_funcptr(&open->table, watch_queue);
	host_publish(token, (__force u32)vfs_poll(open->file, &open->table));
	return true;
}

static long conclude(struct host_file *open, long result)
{
	open_window(0, NULL, 0);
	publish(open);
	return result;
}

static loff_t *position(struct file *file)
{
	return file->f_mode & FMODE_STREAM ? NULL : &file->f_pos;
}

long mortise_read(struct host_file *open, void *into, size_t bytes)
{
	void __user *buffer = open_window(BUFFER_ADDRESS, into, bytes);

	return conclude(open, vfs_read(open->file, buffer, bytes, position(open->file)));
}

long mortise_write(struct host_file *open, void *from, size_t bytes)
{
	void __user *buffer = open_window(BUFFER_ADDRESS, from, bytes);

	return conclude(open, vfs_write(open->file, buffer, bytes, position(open->file)));
}

long mortise_control(struct host_file *open, u32 request, u64 argument, void *contents,
		     size_t bytes, size_t *stored)
{
	long result;

	open_window(argument, contents, bytes);
	result = vfs_ioctl(open->file, request, argument);
	*stored = current->thread.user.stored;
	return conclude(open, result);
}

void mortise_close(struct host_file *open)
{
	for (int index = 0; index < open->queue_count; index++)
		remove_wait_queue(open->queues[index].head, &open->queues[index].entry);
	cancel_work_sync(&open->publisher);
	__fput_sync(open->file);
	kfree(open);
}
