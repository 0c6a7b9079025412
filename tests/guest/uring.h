/* As much of a library for io_uring as the tests need. */

#include "inet.h"
#include <linux/io_uring.h>

#define LOAD(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
#define STORE(word, value) __atomic_store_n(word, value, __ATOMIC_SEQ_CST)
#define MS(count) (&(struct __kernel_timespec){ (count) / 1000, (count) % 1000 * 1000000L })
/* What a tag's result is until its completion has been taken. */
#define PENDING INT32_MIN

static struct {
	int fd;
	struct io_uring_params params;
	char *memory;
	size_t bytes;
	struct io_uring_sqe *sqes;
	unsigned queued;
} ring;

/* By tag: the latest completion, and its place among all. */
static struct { int result, flags, place; } seen[256];
static int taken;

#define SQ(field) ((unsigned *)(ring.memory + ring.params.sq_off.field))
#define CQ(field) ((unsigned *)(ring.memory + ring.params.cq_off.field))

static inline long setup(unsigned entries, struct io_uring_params *params)
{
	return syscall(SYS_io_uring_setup, entries, params);
}

static inline long enter(unsigned count, unsigned least, unsigned flags)
{
	return syscall(SYS_io_uring_enter, ring.fd, count, least, flags, NULL, 0);
}

static inline long enrol(unsigned opcode, const void *argument, unsigned count)
{
	return syscall(SYS_io_uring_register, ring.fd, opcode, argument, count);
}

static inline void open_ring(unsigned entries, unsigned flags)
{
	ring.params = (struct io_uring_params){ .flags = flags, .sq_thread_idle = 20 };
	CHECK((ring.fd = setup(entries, &ring.params)) >= 0);
	int rw = PROT_READ | PROT_WRITE;
	ring.bytes = ring.params.sq_off.array + ring.params.sq_entries * sizeof(unsigned);
	ring.memory = mmap(NULL, ring.bytes, rw, MAP_SHARED, ring.fd, IORING_OFF_SQ_RING);
	ring.sqes = mmap(NULL, ring.params.sq_entries * sizeof *ring.sqes, rw, MAP_SHARED, ring.fd,
			 IORING_OFF_SQES);
	if (ring.memory == MAP_FAILED || ring.sqes == MAP_FAILED)
		abort();
	for (size_t tag = 0; tag < LENGTH(seen); tag++)
		seen[tag].result = PENDING;
	ring.queued = 0;
}

static inline void queue(struct io_uring_sqe sqe)
{
	unsigned index = (*SQ(tail) + ring.queued++) & *SQ(ring_mask);
	ring.sqes[index] = sqe;
	SQ(array)[index] = index;
	seen[sqe.user_data].result = PENDING;
}
#define QUEUE(tag, operation, ...) \
	queue((struct io_uring_sqe){ .user_data = tag, .opcode = IORING_OP_##operation, __VA_ARGS__ })
#define ADDR(pointer) .addr = (uintptr_t)(pointer)
#define BUFFER(pointer, bytes) ADDR(pointer), .len = bytes
#define AFTER(milliseconds) BUFFER(MS(milliseconds), 1)

/* Returns how many were taken. It returns only once they have been read. */
static inline long submit(void)
{
	unsigned count = ring.queued;
	STORE(SQ(tail), *SQ(tail) + count);
	ring.queued = 0;
	if (!(ring.params.flags & IORING_SETUP_SQPOLL))
		return enter(count, 0, 0);
	if (LOAD(SQ(flags)) & IORING_SQ_NEED_WAKEUP)
		CHECK(enter(0, 0, IORING_ENTER_SQ_WAKEUP) == 0);
	while (LOAD(SQ(head)) != *SQ(tail))
		usleep(100);
	return count;
}

static inline void take_completions(void)
{
	for (unsigned head = *CQ(head); head != LOAD(CQ(tail)); STORE(CQ(head), ++head)) {
		struct io_uring_cqe *cqe = (struct io_uring_cqe *)CQ(cqes) + (head & *CQ(ring_mask));
		seen[cqe->user_data] = (typeof(*seen)){ cqe->res, cqe->flags, ++taken };
	}
}

/* Submits what is queued, and waits for the next completion with `tag`. */
static inline int result(int tag)
{
	if (ring.queued)
		submit();
	for (take_completions(); seen[tag].result == PENDING; take_completions())
		if (enter(0, 1, IORING_ENTER_GETEVENTS) < 0 && errno != EINTR)
			abort();
	int found = seen[tag].result;
	seen[tag].result = PENDING;
	return found;
}

static inline int is_pending(int tag)
{
	if (ring.queued)
		submit();
	usleep(10000);
	take_completions();
	return seen[tag].result == PENDING;
}
