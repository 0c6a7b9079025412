/* Requests through io_uring, `bytes` of them at a time. */

#include "operations.h"
#include <linux/io_uring.h>
#include <stdint.h>
#include <sys/syscall.h>

#define MAX_DEPTH 32
/* On a disk, since Linux hands each read of a tmpfs to a worker. */
#define RING_FILE "/data/operations"

#define LOAD(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
#define SQ(field) ((unsigned *)(memory + params.sq_off.field))
#define CQ(field) ((unsigned *)(memory + params.cq_off.field))

#ifdef __x86_64__
#define RELAX() __asm__ volatile("pause")
#else
#define RELAX() __asm__ volatile("yield")
#endif

static int ring, file;
static struct io_uring_params params;
static char *memory, buffers[MAX_DEPTH][PAGE] __attribute__((aligned(PAGE)));
static struct io_uring_sqe *sqes;

static void open_ring(void)
{
	MUST(bytes <= MAX_DEPTH && (file = open(RING_FILE, O_RDWR | O_CREAT, 0600)) >= 0);
	memset(buffers, 1, sizeof buffers);
	MUST(write(file, buffers, sizeof buffers) == sizeof buffers && fsync(file) == 0);
	MUST((ring = syscall(SYS_io_uring_setup, bytes, &params)) >= 0);
	int rw = PROT_READ | PROT_WRITE;
	memory = mmap(NULL, params.sq_off.array + bytes * sizeof(unsigned), rw, MAP_SHARED, ring, 0);
	sqes = mmap(NULL, bytes * sizeof *sqes, rw, MAP_SHARED, ring, IORING_OFF_SQES);
	MUST(memory != MAP_FAILED && sqes != MAP_FAILED);
	for (int index = 0; index < bytes; index++)
		SQ(array)[index] = index;
}

static void open_polled_ring(void)
{
	params.flags = IORING_SETUP_SQPOLL;
	open_ring();
}

static void submit_and_wait(unsigned count)
{
	STORE(SQ(tail), *SQ(tail) + count);
	if (!params.flags) {
		MUST(syscall(SYS_io_uring_enter, ring, count, count, IORING_ENTER_GETEVENTS, NULL, 0) == count);
		return;
	}
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (LOAD(SQ(flags)) & IORING_SQ_NEED_WAKEUP)
		MUST(syscall(SYS_io_uring_enter, ring, 0, 0, IORING_ENTER_SQ_WAKEUP, NULL, 0) == 0);
	while (LOAD(CQ(tail)) - *CQ(head) < count)
		RELAX();
}

static inline void repeat(long count, int opcode, int length)
{
	const struct io_uring_cqe *cqes = (void *)CQ(cqes);
	for (unsigned batch; (batch = least(count, bytes)) > 0; count -= batch) {
		unsigned tail = *SQ(tail), head = *CQ(head);
		for (unsigned i = 0; i < batch; i++) {
			buffers[i][0] = 0;
			sqes[(tail + i) & (params.sq_entries - 1)] = (struct io_uring_sqe){
				.opcode = opcode, .fd = file, .off = i * PAGE,
				.addr = (uintptr_t)buffers[i], .len = length, .user_data = i,
			};
		}
		submit_and_wait(batch);
		for (unsigned i = 0; i < batch; i++) {
			const struct io_uring_cqe *cqe = &cqes[(head + i) & (params.cq_entries - 1)];
			MUST(cqe->res == length && buffers[cqe->user_data][0] == (length > 0));
		}
		STORE(CQ(head), head + batch);
	}
}

static void read_pages(long count) { repeat(count, IORING_OP_READ, PAGE); }
static void do_nothing(long count) { repeat(count, IORING_OP_NOP, 0); }

const struct operation ring_operations[] = {
	{ "ring-read", open_ring, read_pages },
	{ "ring-nop", open_ring, do_nothing },
	{ "polled-ring-read", open_polled_ring, read_pages },
	{ NULL, NULL, NULL },
};
