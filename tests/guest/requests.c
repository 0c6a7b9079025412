/* Linux's own asynchronous I/O, and a thread's priority at the disks. */

#include "check.h"
#include <linux/aio_abi.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

static aio_context_t context;

static long submit(struct iocb *request)
{
	return syscall(SYS_io_submit, context, 1, &request);
}

static long collect(long least, long most, struct io_event *results, long wait_ms)
{
	struct timespec wait = { wait_ms / 1000, wait_ms % 1000 * 1000000 };
	return syscall(SYS_io_getevents, context, least, most, results, &wait);
}

CASE(requests_end_with_their_tags_and_are_counted)
{
	char back[8] = "";
	struct iovec halves[] = { { back + 3, 2 }, { back, 3 } };
	int file = memfd_create("file", 0), counter = eventfd(0, 0);
	struct iocb put = { .aio_data = 7, .aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = file,
			    .aio_buf = (long)"hello", .aio_nbytes = 5, .aio_offset = 100,
			    .aio_flags = IOCB_FLAG_RESFD, .aio_resfd = counter };
	struct iocb get = { .aio_lio_opcode = IOCB_CMD_PREADV, .aio_fildes = file,
			    .aio_buf = (long)halves, .aio_nbytes = 2, .aio_offset = 100 };
	struct io_event results[4];
	eventfd_t count;
	CHECK(syscall(SYS_io_setup, 4, &context) == 0 && submit(&put) == 1);
	CHECK(eventfd_read(counter, &count) == 0 && count == 1 && submit(&get) == 1);
	CHECK(collect(2, 4, results, 60000) == 2 && strcmp(back, "llohe") == 0);
	CHECK(results[0].data == 7 && results[0].obj == (uintptr_t)&put && results[0].res == 5);
	CHECK(collect(1, 4, results, 10) == 0 && lseek(file, 0, SEEK_CUR) == 0);

	get.aio_lio_opcode = IOCB_CMD_PREAD, get.aio_buf = (long)map(1, PROT_NONE);
	CHECK(submit(&get) == 1 && collect(1, 1, results, 60000) == 1 && results[0].res == -EFAULT);
	CHECK(syscall(SYS_io_destroy, context) == 0);
	FAILS(submit(&get), EINVAL);
}

CASE(a_bad_request_or_context_is_refused)
{
	struct iocb put = { .aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = open("/dev/null", O_RDONLY) };
	FAILS(syscall(SYS_io_setup, 0, &context), EINVAL);
	FAILS(syscall(SYS_io_setup, 65537, &context), EAGAIN);
	CHECK(syscall(SYS_io_setup, 1, &context) == 0);
	FAILS(syscall(SYS_io_setup, 1, &context), EINVAL);
	FAILS(submit(&put), EBADF);
	FAILS(submit(NULL), EFAULT);
	FAILS(collect(2, 1, NULL, 0), EINVAL);
	CHECK(finish(SPAWN(FAILS(syscall(SYS_io_destroy, context), EINVAL))) == 0);
}

CASE(a_priority_at_the_disks_is_inherited)
{
	const int thread = 1, real_time = 1 << 13, best_effort = 2 << 13;
	CHECK(syscall(SYS_ioprio_set, thread, 0, best_effort | 6) == 0);
	FAILS(syscall(SYS_ioprio_set, thread, 0, 1), EINVAL);
	CHECK(finish(SPAWN({
		CHECK(syscall(SYS_ioprio_get, thread, 0) == (best_effort | 6) && setuid(7) == 0);
		FAILS(syscall(SYS_ioprio_set, thread, 0, real_time), EPERM);
		FAILS(syscall(SYS_ioprio_set, thread, getppid(), best_effort), EPERM);
	})) == 0);
}
