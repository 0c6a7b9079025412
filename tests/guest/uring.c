/* io_uring. */

#include "uring.h"
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <sys/uio.h>

/* A case that runs with and without a thread that watches the queue. */
#define BOTH(title) \
	static void title##_body(void); \
	CASE(title) \
	{ \
		CHECK(finish(SPAWN(open_ring(16, 0); title##_body())) == 0); \
		CHECK(finish(SPAWN(open_ring(16, IORING_SETUP_SQPOLL); title##_body())) == 0); \
	} \
	static void title##_body(void)

#define LINK .flags = IOSQE_IO_LINK

static int ends[2];
static char text[64];

static int scratch_file(void)
{
	return open("/tmp", O_TMPFILE | O_RDWR, 0600);
}

CASE(setup_checks_its_arguments)
{
	FAILS(setup(0, &(struct io_uring_params){}), EINVAL);
	FAILS(setup(1 << 20, &(struct io_uring_params){}), EINVAL);
	FAILS(setup(4, NULL), EFAULT);
	FAILS(setup(4, &(struct io_uring_params){ .flags = 1u << 31 }), EINVAL);
	FAILS(setup(4, &(struct io_uring_params){ .flags = IORING_SETUP_CQSIZE, .cq_entries = 2 }), EINVAL);
	unsigned pinned = IORING_SETUP_SQPOLL | IORING_SETUP_SQ_AFF;
	FAILS(setup(4, &(struct io_uring_params){ .flags = pinned, .sq_thread_cpu = 9999 }), EINVAL);
	open_ring(5, 0);
	CHECK(ring.params.sq_entries == 8 && ring.params.cq_entries == 16 && *CQ(ring_mask) == 15);
	CHECK(fcntl(ring.fd, F_GETFD) == FD_CLOEXEC);
	CHECK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, ring.fd, 0x18000000) == MAP_FAILED);
	FAILS(enter(0, 0, 1u << 30), EINVAL);
	FAILS(syscall(SYS_io_uring_enter, scratch_file(), 0, 0, 0, NULL, 0), EOPNOTSUPP);
}

CASE(the_probe_lists_operations)
{
	open_ring(4, 0);
	struct io_uring_probe *probe = (void *)map(1, PROT_READ | PROT_WRITE);
	CHECK(enrol(IORING_REGISTER_PROBE, probe, 256) == 0);
	CHECK(probe->ops_len > IORING_OP_RECV && probe->last_op == probe->ops_len - 1);
	CHECK(probe->ops[IORING_OP_RECV].op == IORING_OP_RECV);
	CHECK(probe->ops[IORING_OP_RECV].flags & IO_URING_OP_SUPPORTED);
	FAILS(enrol(IORING_REGISTER_PROBE, probe, 256), EINVAL);
}

BOTH(files_are_read_and_written)
{
	int file = scratch_file();
	struct iovec halves[] = { { "abc", 3 }, { "def", 3 } };
	QUEUE(1, WRITEV, .fd = file, BUFFER(halves, 2), .off = 2);
	CHECK(result(1) == 6);
	QUEUE(1, WRITE, .fd = file, BUFFER("xy", 2), .off = -1);
	CHECK(result(1) == 2 && lseek(file, 0, SEEK_CUR) == 2);
	QUEUE(1, FSYNC, .fd = file);
	QUEUE(2, READ, .fd = file, BUFFER(text, sizeof text), .flags = IOSQE_ASYNC);
	QUEUE(3, READ, .fd = 99, BUFFER(text, 1));
	QUEUE(4, READ, .fd = file, BUFFER(map(1, PROT_NONE), 1));
	CHECK(result(1) == 0 && result(2) == 8 && strcmp(text, "xyabcdef") == 0);
	CHECK(result(3) == -EBADF && result(4) == -EFAULT);
	QUEUE(1, FALLOCATE, .fd = file, .addr = 3 * PAGE);
	CHECK(result(1) == 0);
	struct statx status;
	QUEUE(1, STATX, .fd = file, BUFFER("", STATX_SIZE), .statx_flags = AT_EMPTY_PATH,
	      .addr2 = (uintptr_t)&status);
	CHECK(result(1) == 0 && status.stx_size == 3 * PAGE);
	QUEUE(1, OPENAT, .fd = AT_FDCWD, ADDR("/dev/zero"));
	QUEUE(2, OPENAT, .fd = AT_FDCWD, ADDR("/absent"));
	int zero = result(1);
	CHECK(result(2) == -ENOENT && read(zero, text, 1) == 1);
	QUEUE(1, CLOSE, .fd = zero);
	QUEUE(2, CLOSE, .fd = ring.fd);
	CHECK(result(1) == 0 && result(2) == -EBADF);
	FAILS(close(zero), EBADF);
}

BOTH(a_blocked_request_holds_up_no_other)
{
	CHECK(pipe(ends) == 0);
	struct iovec vector = { text, sizeof text };
	QUEUE(1, READV, .fd = ends[0], BUFFER(&vector, 1));
	QUEUE(2, NOP);
	QUEUE(3, READ, .fd = ends[0], BUFFER(text, 1), .rw_flags = RWF_NOWAIT);
	CHECK(result(2) == 0 && result(3) == -EAGAIN && is_pending(1));
	/* The request has its own vector and its own hold on the file. */
	vector = (struct iovec){};
	CHECK(close(ends[0]) == 0 && write(ends[1], "late", 4) == 4);
	/* The completion comes although the program never enters. */
	while (LOAD(CQ(tail)) == *CQ(head))
		usleep(1000);
	CHECK(result(1) == 4 && strcmp(text, "late") == 0);
}

BOTH(sockets_connect_and_carry_data)
{
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(bind_to(listener, named("127.0.0.1", 0)) == 0 && listen(listener, 4) == 0);
	struct name name = own_name(listener), peer = { .length = sizeof peer.v6 };
	QUEUE(1, ACCEPT, .fd = listener, ADDR(&peer.any), .addr2 = (uintptr_t)&peer.length);
	QUEUE(2, SOCKET, .fd = AF_INET, .off = SOCK_STREAM);
	int client = result(2);
	QUEUE(2, CONNECT, .fd = client, ADDR(&name.any), .off = name.length);
	int server = result(1);
	CHECK(result(2) == 0 && server >= 0 && same(peer, own_name(client)));

	QUEUE(1, RECV, .fd = server, BUFFER(text, 6), .msg_flags = MSG_WAITALL);
	QUEUE(2, SEND, .fd = client, BUFFER("one", 3));
	CHECK(result(2) == 3 && is_pending(1));
	struct msghdr out = { .msg_iov = &(struct iovec){ "twothree", 8 }, .msg_iovlen = 1 };
	QUEUE(2, SENDMSG, .fd = client, BUFFER(&out, 1));
	CHECK(result(2) == 8 && result(1) == 6 && strcmp(text, "onetwo") == 0);
	struct msghdr in = { .msg_iov = &(struct iovec){ text, sizeof text }, .msg_iovlen = 1 };
	QUEUE(1, RECVMSG, .fd = server, BUFFER(&in, 1));
	CHECK(result(1) == 5 && memcmp(text, "three", 5) == 0);

	size_t bytes = 2048 * PAGE;
	char *from = map(2048, PROT_READ | PROT_WRITE), *to = map(2048, PROT_READ | PROT_WRITE);
	for (size_t at = 0; at < bytes; at += 1001)
		from[at] = at;
	QUEUE(1, SEND, .fd = client, BUFFER(from, bytes), .msg_flags = MSG_WAITALL, LINK);
	QUEUE(2, SHUTDOWN, .fd = client, .len = SHUT_WR);
	QUEUE(3, RECV, .fd = server, BUFFER(to, bytes), .msg_flags = MSG_WAITALL, LINK);
	QUEUE(4, RECV, .fd = server, BUFFER(text, 1));
	CHECK(result(1) == (int)bytes && result(2) == 0 && result(3) == (int)bytes && result(4) == 0);
	CHECK(memcmp(from, to, bytes) == 0);
	QUEUE(1, SEND, .fd = client, BUFFER("x", 1));
	CHECK(result(1) == -EPIPE);

	CHECK(close(listener) == 0);
	QUEUE(1, CONNECT, .fd = socket(AF_INET, SOCK_STREAM, 0), ADDR(&name.any), .off = name.length);
	CHECK(result(1) == -ECONNREFUSED);
}

BOTH(one_accept_takes_many_connections)
{
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(bind_to(listener, named("127.0.0.1", 0)) == 0 && listen(listener, 4) == 0);
	struct name name = own_name(listener);
	QUEUE(1, ACCEPT, .fd = listener, .ioprio = IORING_ACCEPT_MULTISHOT);
	for (int round = 0; round < 3; round++) {
		CHECK(connect(socket(AF_INET, SOCK_STREAM, 0), AT(name)) == 0);
		CHECK(result(1) >= 0 && seen[1].flags & IORING_CQE_F_MORE);
	}
	QUEUE(2, ASYNC_CANCEL, .addr = 1);
	CHECK(result(2) == 0 && result(1) == -ECANCELED && !(seen[1].flags & IORING_CQE_F_MORE));
}

BOTH(polls_wait_for_any_kind_of_file)
{
	CHECK(pipe(ends) == 0);
	int timer = timerfd_create(CLOCK_MONOTONIC, 0), list = epoll_create1(0);
	CHECK(epoll_ctl(list, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){ EPOLLIN }) == 0);
	QUEUE(1, POLL_ADD, .fd = ends[0], .poll32_events = POLLIN, .len = IORING_POLL_ADD_MULTI);
	QUEUE(2, POLL_ADD, .fd = list, .poll32_events = POLLIN);
	QUEUE(3, POLL_ADD, .fd = timer, .poll32_events = POLLIN);
	QUEUE(4, POLL_ADD, .fd = ends[1], .poll32_events = POLLIN);
	CHECK(is_pending(1) && is_pending(2) && is_pending(3));
	for (int round = 0; round < 2; round++) {
		CHECK(write(ends[1], "x", 1) == 1);
		CHECK(result(1) & POLLIN && seen[1].flags & IORING_CQE_F_MORE);
		CHECK(round || result(2) & POLLIN);
		CHECK(read(ends[0], text, 1) == 1);
	}
	CHECK(timerfd_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = 5000000 }, NULL) == 0);
	CHECK(result(3) & POLLIN);
	QUEUE(5, POLL_REMOVE, .addr = 4, .off = 6, .poll32_events = POLLOUT,
	      .len = IORING_POLL_UPDATE_EVENTS | IORING_POLL_UPDATE_USER_DATA);
	CHECK(result(5) == 0 && result(6) & POLLOUT);
	QUEUE(5, POLL_REMOVE, .addr = 1);
	QUEUE(6, POLL_REMOVE, .addr = 99);
	CHECK(result(5) == 0 && result(6) == -ENOENT && result(1) == -ECANCELED);
}

BOTH(time_outs_expire_count_and_change)
{
	QUEUE(1, TIMEOUT, AFTER(5));
	QUEUE(2, TIMEOUT, AFTER(900000), .off = 2);
	QUEUE(3, TIMEOUT, AFTER(900000));
	QUEUE(4, TIMEOUT, AFTER(900000));
	QUEUE(5, NOP);
	CHECK(result(1) == -ETIME && result(5) == 0 && is_pending(2));
	QUEUE(5, NOP);
	CHECK(result(2) == 0);
	QUEUE(6, TIMEOUT_REMOVE, .addr = 3);
	QUEUE(7, TIMEOUT_REMOVE, .addr = 4, .addr2 = (uintptr_t)MS(1), .timeout_flags = IORING_TIMEOUT_UPDATE);
	CHECK(result(6) == 0 && result(3) == -ECANCELED && result(7) == 0 && result(4) == -ETIME);
	QUEUE(1, TIMEOUT, AFTER(1000), .timeout_flags = IORING_TIMEOUT_ABS | IORING_TIMEOUT_REALTIME);
	CHECK(result(1) == -ETIME);
	QUEUE(1, TIMEOUT, AFTER(-1000));
	CHECK(result(1) == -EINVAL);
}

BOTH(links_run_in_order_until_one_fails)
{
	CHECK(pipe(ends) == 0);
	QUEUE(1, READ, .fd = ends[0], BUFFER(text, 2), LINK);
	QUEUE(2, WRITE, .fd = ends[1], BUFFER(text, 1), .flags = IOSQE_IO_LINK | IOSQE_CQE_SKIP_SUCCESS);
	QUEUE(3, READ, .fd = ends[0], BUFFER(text + 2, 8), LINK);
	QUEUE(4, NOP);
	CHECK(is_pending(3) && write(ends[1], "ab", 2) == 2);
	CHECK(result(4) == -ECANCELED && result(1) == 2 && result(3) == 1 && is_pending(2));
	CHECK(strcmp(text, "aba") == 0);
	QUEUE(1, READ, .fd = 99, BUFFER(text, 1), .flags = IOSQE_IO_HARDLINK);
	QUEUE(2, NOP);
	CHECK(result(1) == -EBADF && result(2) == 0);
	QUEUE(1, WRITE, .fd = ends[1], BUFFER(text, 1), LINK);
	queue((struct io_uring_sqe){ .user_data = 2, .opcode = 250 });
	CHECK(result(1) == -ECANCELED && result(2) == -EINVAL);
}

BOTH(a_linked_time_out_limits_a_request)
{
	CHECK(pipe(ends) == 0);
	QUEUE(1, READ, .fd = ends[0], BUFFER(text, 1), LINK);
	QUEUE(2, LINK_TIMEOUT, AFTER(5), LINK);
	QUEUE(3, NOP);
	CHECK(result(1) == -ECANCELED && result(2) == -ETIME && result(3) == -ECANCELED);
	QUEUE(1, READ, .fd = ends[0], BUFFER(text, 1), LINK);
	QUEUE(2, LINK_TIMEOUT, AFTER(900000), LINK);
	QUEUE(3, NOP);
	CHECK(is_pending(1) && write(ends[1], "x", 1) == 1);
	CHECK(result(1) == 1 && result(2) == -ECANCELED && result(3) == 0);
	QUEUE(2, LINK_TIMEOUT, AFTER(5));
	CHECK(result(2) == -EINVAL);
}

BOTH(a_drain_runs_alone)
{
	CHECK(pipe(ends) == 0);
	QUEUE(1, READ, .fd = ends[0], BUFFER(text, 1));
	QUEUE(2, NOP, .flags = IOSQE_IO_DRAIN);
	QUEUE(3, NOP);
	CHECK(is_pending(2) && is_pending(3) && write(ends[1], "x", 1) == 1);
	CHECK(result(3) == 0 && result(2) == 0 && result(1) == 1 && seen[1].place < seen[2].place);
}

BOTH(requests_are_cancelled_by_tag_or_by_file)
{
	CHECK(pipe(ends) == 0);
	for (int tag = 1; tag <= 3; tag++)
		QUEUE(tag, READ, .fd = ends[0], BUFFER(text, 1));
	CHECK(is_pending(1));
	QUEUE(4, ASYNC_CANCEL, .addr = 2);
	QUEUE(5, ASYNC_CANCEL, .addr = 99);
	CHECK(result(4) == 0 && result(5) == -ENOENT && result(2) == -ECANCELED && is_pending(1));
	QUEUE(4, ASYNC_CANCEL, .fd = ends[0], .cancel_flags = IORING_ASYNC_CANCEL_FD | IORING_ASYNC_CANCEL_ALL);
	CHECK(result(4) == 2 && result(1) == -ECANCELED && result(3) == -ECANCELED);
	CHECK(write(ends[1], "x", 1) == 1 && read(ends[0], text, 1) == 1);
}

CASE(a_cancel_interrupts_a_worker)
{
	open_ring(4, 0);
	CHECK(mkfifo("/tmp/uring-fifo", 0600) == 0);
	QUEUE(1, OPENAT, .fd = AT_FDCWD, ADDR("/tmp/uring-fifo"), .flags = IOSQE_ASYNC);
	QUEUE(2, FSYNC, .fd = scratch_file());
	CHECK(result(2) == 0 && is_pending(1));
	QUEUE(2, ASYNC_CANCEL, .addr = 1);
	int cancelled = result(2), opened = result(1);
	CHECK((cancelled == -EALREADY || cancelled == 0) && opened < 0);
	CHECK(unlink("/tmp/uring-fifo") == 0);
}

BOTH(files_and_buffers_are_registered)
{
	char *buffer = map(2, PROT_READ | PROT_WRITE);
	int files[] = { scratch_file(), -1, -1 };
	FAILS(enrol(IORING_REGISTER_FILES, &ring.fd, 1), EBADF);
	CHECK(enrol(IORING_REGISTER_FILES, files, 3) == 0 && close(files[0]) == 0);
	FAILS(enrol(IORING_REGISTER_FILES, files, 3), EBUSY);
	FAILS(enrol(IORING_REGISTER_BUFFERS, &(struct iovec){ map(1, PROT_READ), 1 }, 1), EFAULT);
	CHECK(enrol(IORING_REGISTER_BUFFERS, &(struct iovec){ buffer, PAGE }, 1) == 0);
	strcpy(buffer, "fixed");
	QUEUE(1, WRITE_FIXED, BUFFER(buffer, 5), .flags = IOSQE_FIXED_FILE | IOSQE_IO_LINK);
	QUEUE(2, READ_FIXED, BUFFER(buffer + 5, 5), .flags = IOSQE_FIXED_FILE);
	QUEUE(3, READ, .fd = 1, BUFFER(text, 1), .flags = IOSQE_FIXED_FILE);
	QUEUE(4, READ_FIXED, BUFFER(buffer + PAGE - 1, 2), .flags = IOSQE_FIXED_FILE);
	CHECK(result(2) == 5 && strcmp(buffer, "fixedfixed") == 0);
	CHECK(result(3) == -EBADF && result(4) == -EFAULT);

	QUEUE(1, OPENAT, .fd = AT_FDCWD, ADDR("/dev/zero"), .file_index = 2, LINK);
	QUEUE(2, READ, .fd = 1, BUFFER(buffer, 2), .flags = IOSQE_FIXED_FILE | IOSQE_IO_LINK);
	QUEUE(3, CLOSE, .file_index = 2);
	CHECK(result(1) == 0 && result(2) == 2 && result(3) == 0 && buffer[0] == 0);
	QUEUE(1, SOCKET, .fd = AF_UNIX, .off = SOCK_STREAM, .file_index = IORING_FILE_INDEX_ALLOC);
	CHECK(result(1) > 0);

	CHECK(pipe(ends) == 0);
	struct io_uring_files_update update = { .offset = 2, .fds = (uintptr_t)&ends[1] };
	CHECK(enrol(IORING_REGISTER_FILES_UPDATE, &update, 1) == 1 && close(ends[1]) == 0);
	QUEUE(1, WRITE, .fd = 2, BUFFER("x", 1), .flags = IOSQE_FIXED_FILE);
	CHECK(result(1) == 1 && enrol(IORING_UNREGISTER_FILES, NULL, 0) == 0);
	CHECK(read(ends[0], text, 2) == 1 && read(ends[0], text, 2) == 0);
	FAILS(enrol(IORING_UNREGISTER_FILES, NULL, 0), ENXIO);
}

BOTH(a_ring_can_be_polled_and_counted)
{
	int counter = eventfd(0, 0);
	struct pollfd watched = { ring.fd, POLLIN | POLLOUT };
	CHECK(enrol(IORING_REGISTER_EVENTFD, &counter, 1) == 0);
	CHECK(poll(&watched, 1, 0) == 1 && watched.revents == POLLOUT);
	QUEUE(1, TIMEOUT, AFTER(5));
	watched.events = POLLIN;
	CHECK(submit() == 1 && poll(&watched, 1, -1) == 1 && read(counter, text, 8) == 8);
	CHECK(result(1) == -ETIME && poll(&watched, 1, 0) == 0);
}

CASE(a_full_queue_loses_no_completion)
{
	open_ring(2, 0);
	for (int tag = 0; tag < 20; tag++) {
		QUEUE(tag, NOP);
		CHECK(submit() == 1);
	}
	CHECK(LOAD(SQ(flags)) & IORING_SQ_CQ_OVERFLOW);
	for (int tag = 0; tag < 20; tag++)
		CHECK(result(tag) == 0 && seen[tag].place == tag + 1);
	CHECK(LOAD(SQ(flags)) == 0 && *CQ(overflow) == 0);
}

static void ignore(int signal) { (void)signal; }

BOTH(a_signal_or_a_time_limit_ends_a_wait)
{
	struct io_uring_getevents_arg limits = { .ts = (uintptr_t)MS(5) };
	unsigned flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
	FAILS(syscall(SYS_io_uring_enter, ring.fd, 0, 1, flags, &limits, sizeof limits), ETIME);
	on_signal(SIGALRM, ignore, SA_RESTART);
	tick_every(5);
	FAILS(enter(0, 1, IORING_ENTER_GETEVENTS), EINTR);
}

CASE(the_polling_thread_sleeps_when_idle)
{
	open_ring(4, IORING_SETUP_SQPOLL);
	for (int round = 0; round < 3; round++) {
		while (!(LOAD(SQ(flags)) & IORING_SQ_NEED_WAKEUP))
			usleep(1000);
		QUEUE(1, NOP);
		CHECK(result(1) == 0);
	}
}

BOTH(closing_a_ring_releases_its_files)
{
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	CHECK(enrol(IORING_REGISTER_FILES, ends, 1) == 0);
	QUEUE(1, RECV, .fd = ends[0], BUFFER(text, 1));
	CHECK(is_pending(1) && close(ends[0]) == 0 && close(ring.fd) == 0);
	CHECK(munmap(ring.memory, ring.bytes) == 0 && munmap(ring.sqes, PAGE) == 0);
	CHECK(read(ends[1], text, 1) == 0);
}

CASE(workers_stop_and_end_with_their_process)
{
	for (int how = 0; how < 3; how++) {
		CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
		int status;
		pid_t child = SPAWN(
			open_ring(4, how == 2 ? IORING_SETUP_SQPOLL : 0);
			QUEUE(1, RECV, .fd = ends[0], BUFFER(text, 1));
			submit();
			raise(SIGSTOP);
			if (how == 0)
				syscall(SYS_exit, 0);
			if (how == 1)
				execl("/bin/true", "true", NULL);
		);
		CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
		CHECK(close(ends[0]) == 0 && kill(child, SIGCONT) == 0 && finish(child) == 0);
		CHECK(read(ends[1], text, 1) == 0);
	}
}

CASE(a_child_can_take_an_idle_ring_over)
{
	open_ring(4, 0);
	CHECK(pipe(ends) == 0 && write(ends[1], "ab", 2) == 2);
	CHECK(finish(SPAWN(QUEUE(1, READ, .fd = ends[0], BUFFER(text, 1)); CHECK(result(1) == 1 && *text == 'a'))) == 0);
	QUEUE(1, READ, .fd = ends[0], BUFFER(text + 1, 1));
	CHECK(result(1) == 1 && memcmp(text, "\0b", 2) == 0);
}

CASE(an_index_out_of_range_is_dropped)
{
	open_ring(4, 0);
	QUEUE(1, NOP);
	SQ(array)[0] = 4;
	CHECK(submit() == 0 && *SQ(dropped) == 1 && *SQ(head) == 1);
	QUEUE(1, NOP);
	CHECK(result(1) == 0);
}

/* The requests name only registered files, of which there are none, and no memory that exists. */
static void scribble(unsigned seed)
{
	srandom(seed);
	for (int round = 0; round < 300; round++) {
		for (unsigned index = 0; index < ring.params.sq_entries; index++)
			ring.sqes[index] = (struct io_uring_sqe){
				.opcode = random() % 30, .flags = (random() % 128) | IOSQE_FIXED_FILE,
				.fd = -1, .addr = random() % 4, .len = random() % 2, .user_data = random() % 4,
			};
		for (int count = 0; count < 40; count++)
			((unsigned *)ring.memory)[random() % (ring.bytes / 4)] = random() >> random() % 32;
		enter(random() % 64, 0, random() % 4);
	}
}

BOTH(a_corrupt_queue_harms_only_its_owner)
{
	CHECK(pipe(ends) == 0);
	QUEUE(1, READ, .fd = ends[0], BUFFER(text, 1));
	CHECK(submit() == 1);
	CHECK(finish(SPAWN(open_ring(8, ring.params.flags); scribble(1))) == 0);
	CHECK(write(ends[1], "x", 1) == 1 && result(1) == 1);
}
