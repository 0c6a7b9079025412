/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

/*
 * All that passes between Linux and the Rust half of the container, whose declarations are in
 * drivers/container-ffi. `host_` functions are Rust's and `mortise_` functions are here. An int
 * that is negative is an errno.
 *
 * One thread at a time has the processor. A function is marked by how its caller got that:
 *   visit: inside mortise_visit(), where it may not sleep;
 *   task:  inside mortise_guest_run().
 */

#include <linux/types.h>

#define HOST_GUESTS 8

struct host_machine {
	/* The arena. */
	u64 address, physical, bytes;
	/* Where the devices' registers are, and the arena once more without caching. */
	u64 device_window;
	/* What interrupts raise. Its causes are their numbers. */
	u64 interrupts;
	const char *command_line;
	/* A flattened tree of the container's devices, or NULL. */
	void *device_tree;
	/* How many PCI functions it has. */
	u32 functions;
};

u64 host_now(void);
u64 host_date(void);
void host_log(const char *text, size_t bytes);
void __noreturn host_abort(const char *text, size_t bytes);
/* Every driver has been probed. So many devices were left without one. */
void host_booted(u32 undriven);

/* A bell is a notification of Mortise's. These two give 0 if there is no memory for one. */
u64 host_bell_new(void);
/* The new thread waits for its bell, and then calls mortise_task_run(). */
u64 host_thread_new(void);
void host_ring(u64 bell);
void host_await(u64 bell);
/* Lets visitors have the processor until an interrupt or `deadline`, and returns the causes. */
u64 host_idle(u64 deadline);
u64 host_poll(void);

int host_configuration_read(u32 function, u32 offset, u32 bytes, u32 *value);
int host_configuration_write(u32 function, u32 offset, u32 bytes, u32 value);
/* Its driver has reset the function, which may reach memory from now on. */
int host_function_ready(u32 function);
int host_connect_message(u32 irq, u32 function, u32 index, u64 *address, u32 *data);
int host_connect_pin(u32 irq, u32 function);
int host_connect_line(u32 irq, u32 shared_number);
/* A pin or a line is masked each time that it fires. */
void host_unmask(u32 irq);

void __noreturn mortise_boot(const struct host_machine *machine);
void mortise_task_run(void);
void mortise_visit(void (*work)(void *), void *argument);
/* visit. It returns the bell to await before mortise_guest_run(). */
u64 mortise_guest_wake(u32 guest);
void mortise_guest_run(void (*work)(void *), void *argument);

/* bridges/disks.c */

#define HOST_DISK_BUFFER_BYTES (256 << 10)

enum host_operation { HOST_READ, HOST_WRITE, HOST_FLUSH };

struct host_disk {
	char name[32];
	u64 sectors;
	u32 block_bytes, is_read_only;
	/* Data passes through here. */
	void *buffer;
	/* Rung when a request that was started has ended, with this status. */
	u64 bell;
	int status;
};

/* task */
int mortise_disk_open(u32 index, struct host_disk **disk);
/* visit. Either way EAGAIN means that it takes mortise_disk_transfer(). */
int mortise_disk_start(struct host_disk *disk, u32 operation, u64 sector, u32 bytes);
/* task */
int mortise_disk_transfer(struct host_disk *disk, u32 operation, u64 sector, u32 bytes);

/* bridges/ufs.c: task */

int mortise_ufs_unit(struct host_disk *disk);
/* Returns the controller's PCI function. */
int mortise_ufs_lend(struct host_disk *disk);
void mortise_ufs_reclaim(void);

/* bridges/links.c */

struct host_link {
	u8 address[6];
	u16 mtu;
	u8 has_checksums, has_segmentation, has_carrier;
};

/* As `Packet` in crates/interfaces. */
struct host_packet {
	u32 bytes;
	u16 checksum_start, checksum_offset, segment_bytes, verified;
};

struct host_arrivals {
	u32 count, bytes, dropped, more;
};

/* task. It brings every Ethernet device up, and returns how many. They will ring `bell`. */
int mortise_links_open(u64 bell);
/* visit */
void mortise_link_describe(u32 link, struct host_link *into);
u32 mortise_link_transmit(u32 link, const struct host_packet *packets, u32 count, const u8 *from);
struct host_arrivals mortise_link_receive(u32 link, struct host_packet *packets, u32 count,
					  u8 *into, u32 bytes);

/* bridges/characters.c: task */

struct host_node {
	char name[24], subsystem[24];
	u32 major, minor;
};

struct host_file;

/* `events` are those of poll(). */
void host_publish(u64 token, u32 events);
int mortise_node(u32 index, struct host_node *into);
/* Returns whether the file will publish through `token`. If not, it is always ready. */
int mortise_open(u32 major, u32 minor, u64 token, struct host_file **file);
long mortise_read(struct host_file *file, void *into, size_t bytes);
long mortise_write(struct host_file *file, void *from, size_t bytes);
/* `argument` leads to `contents`. It sets `stored` to how far those have been changed. */
long mortise_control(struct host_file *file, u32 request, u64 argument, void *contents,
		     size_t bytes, size_t *stored);
void mortise_close(struct host_file *file);

/* bridges/volumes.c: task */

struct host_usage {
	u64 block_bytes, blocks, free_blocks, available_blocks, inodes, free_inodes;
};

struct host_mounted {
	struct vfsmount *mount;
	/* A reference, as is every dentry that is handed out. */
	struct dentry *root;
	u64 max_file_bytes, magic;
};

int host_disk_transfer(u32 disk, u32 operation, u64 offset, void *data, size_t bytes);
int mortise_mount(const char *kind, u32 disk, u64 bytes, bool is_read_only,
		  struct host_mounted *into);
int mortise_remount(struct vfsmount *mount, bool is_read_only);
int mortise_unmount(struct vfsmount *mount);
int mortise_sync(struct vfsmount *mount);
int mortise_usage(struct vfsmount *mount, struct host_usage *into);

/* bridges/files.c: task */

struct host_time {
	s64 seconds, nanoseconds;
};

struct host_attributes {
	u64 number, bytes, sectors;
	u32 mode, links, user, group, major, minor;
	struct host_time accessed, modified, changed;
};

/* A name in a directory. It ends in a NUL. */
struct host_name {
	struct dentry *directory;
	const char *text;
};

/* Returns whether the entry was taken. `next` is the position of the one after it. */
bool host_list_entry(void *listing, const char *name, size_t bytes, u64 number, u32 kind, u64 next);
void mortise_put(struct dentry *file);
int mortise_describe(struct vfsmount *mount, struct dentry *file, struct host_attributes *into);
/* It sets those of the mode, the owners, the length and the times that differ from the file's. */
int mortise_update(struct vfsmount *mount, struct dentry *file, const struct host_attributes *new);
int mortise_look_up(struct host_name name, struct dentry **file);
int mortise_list(struct vfsmount *mount, struct dentry *directory, u64 position, void *listing);
int mortise_create(struct host_name name, const struct host_attributes *new, const char *target,
		   struct dentry **file);
int mortise_link(struct host_name name, struct dentry *file);
int mortise_remove(struct host_name name, bool is_directory);
int mortise_rename(struct host_name from, struct host_name to, u32 flags);
int mortise_read_link(struct dentry *link, char *into, size_t bytes);
long mortise_transfer(struct vfsmount *mount, struct dentry *file, u32 operation, u64 offset,
		      void *data, size_t bytes);
int mortise_allocate(struct vfsmount *mount, struct dentry *file, u32 mode, u64 offset, u64 bytes);
