/* What the POSIX library promises. It is built with the SDK, and for Linux as the reference. */

#include "check.h"
#include <arpa/inet.h>
#include <dirent.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/uio.h>

#define SELF "/native"

static int holds(int fd, const char *text)
{
	char bytes[256];
	ssize_t count = read(fd, bytes, sizeof bytes);
	return count == (ssize_t)strlen(text) && memcmp(bytes, text, count) == 0;
}

static double seconds(clockid_t clock)
{
	struct timespec time;
	CHECK(clock_gettime(clock, &time) == 0);
	return time.tv_sec + time.tv_nsec / 1e9;
}

CASE(files_keep_what_is_written)
{
	CHECK(mkdir("/tmp/files", 0777) == 0 && chdir("/tmp/files") == 0);
	char path[64];
	CHECK(getcwd(path, sizeof path) && strcmp(path, "/tmp/files") == 0);
	FILE *file = fopen("a", "w");
	CHECK(fprintf(file, "%.2f", 1.5) == 4 && fclose(file) == 0);
	int fd = open("a", O_RDWR | O_APPEND);
	CHECK(writev(fd, (struct iovec[]){ { "x", 1 }, { "yz", 2 } }, 2) == 3 && fsync(fd) == 0);
	CHECK(lseek(fd, 0, SEEK_SET) == 0 && holds(fd, "1.50xyz"));
	struct stat facts;
	CHECK(rename("a", "b") == 0 && symlink("b", "c") == 0 && stat("c", &facts) == 0);
	CHECK(facts.st_size == 7 && facts.st_mode == (S_IFREG | 0644));
	char *shown = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	shown[0] = '2';
	CHECK(ftruncate(fd, 3) == 0 && holds(open("b", O_RDONLY), "2.5"));
	struct dirent **names;
	CHECK(scandir(".", &names, NULL, alphasort) == 4 && strcmp(names[3]->d_name, "c") == 0);
	FAILS(open("a", O_RDONLY), ENOENT);
	FAILS(write(open("b", O_RDONLY), "x", 1), EBADF);
	FAILS(rmdir("/tmp/files"), ENOTEMPTY);
}

CASE(a_large_read_fills_fresh_memory)
{
	size_t bytes = 300 * PAGE;
	char *from = map(300, PROT_READ | PROT_WRITE), *to = map(300, PROT_READ | PROT_WRITE);
	memset(from, 'x', bytes / 2);
	int fd = open("/tmp/large", O_RDWR | O_CREAT, 0600);
	CHECK(write(fd, from, bytes) == (ssize_t)bytes && pread(fd, to, bytes, 0) == (ssize_t)bytes);
	CHECK(memcmp(from, to, bytes) == 0 && unlink("/tmp/large") == 0);
}

CASE(a_record_lock_ends_with_its_process)
{
	int fd = open("/tmp/locked", O_RDWR | O_CREAT, 0600), ready[2];
	struct flock lock = { .l_type = F_WRLCK, .l_len = 10 }, found = lock;
	CHECK(pipe(ready) == 0);
	pid_t child = SPAWN(CHECK(fcntl(fd, F_SETLK, &lock) == 0 && write(ready[1], "!", 1) == 1); pause());
	CHECK(holds(ready[0], "!"));
	FAILS(fcntl(fd, F_SETLK, &lock), EAGAIN);
	CHECK(fcntl(fd, F_GETLK, &found) == 0 && found.l_pid == child);
	CHECK(kill(child, SIGKILL) == 0 && fcntl(fd, F_SETLKW, &lock) == 0 && finish(child) == -SIGKILL);
}

CASE(tcp_and_udp_cross_loopback)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } }, from;
	socklen_t length = sizeof address;
	int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(bind(listener, (void *)&address, length) == 0);
	CHECK(getsockname(listener, (void *)&address, &length) == 0);
	FAILS(connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, length), ECONNREFUSED);
	CHECK(listen(listener, 1) == 0 && connect(client, (void *)&address, length) == 0);
	int server = accept(listener, (void *)&from, &length);
	static char much[1 << 20];
	pid_t child = SPAWN(CHECK(write(client, much, sizeof much) == sizeof much));
	CHECK(recv(server, much, sizeof much, MSG_WAITALL) == sizeof much && finish(child) == 0);
	struct timeval patience = { .tv_usec = 10000 };
	CHECK(setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0);
	FAILS(read(server, much, 1), EAGAIN);
	CHECK(close(client) == 0 && poll(&(struct pollfd){ server, POLLIN }, 1, -1) == 1 && holds(server, ""));

	int udp = socket(AF_INET, SOCK_DGRAM, 0);
	CHECK(bind(udp, (void *)&address, length) == 0);
	CHECK(sendto(udp, "hello", 5, 0, (void *)&address, length) == 5);
	struct msghdr message = { .msg_name = &from, .msg_namelen = length, .msg_iovlen = 2,
				  .msg_iov = (struct iovec[]){ { much, 1 }, { much + 2, 2 } } };
	CHECK(recvmsg(udp, &message, 0) == 3 && message.msg_flags == MSG_TRUNC && much[3] == 'l');
	CHECK(from.sin_port == address.sin_port);
}

CASE(one_wait_spans_the_services)
{
	int ends[2], pair[2], counter = eventfd(0, 0), set = epoll_create1(0);
	CHECK(pipe(ends) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
	struct pollfd list[] = { { ends[0], POLLIN }, { pair[0], POLLIN }, { counter, POLLIN } };
	struct epoll_event events[3];
	for (int i = 0; i < 3; i++) {
		events[0] = (struct epoll_event){ EPOLLIN | (i == 1 ? EPOLLET : 0), { .u32 = i } };
		CHECK(epoll_ctl(set, EPOLL_CTL_ADD, list[i].fd, events) == 0);
	}
	CHECK(poll(list, 3, 10) == 0 && epoll_wait(set, events, 3, 0) == 0);
	pid_t child = SPAWN(usleep(10000); CHECK(write(pair[1], "!", 1) == 1));
	CHECK(epoll_wait(set, events, 3, -1) == 1 && events[0].data.u32 == 1 && finish(child) == 0);
	CHECK(epoll_wait(set, events, 3, 0) == 0 && eventfd_write(counter, 2) == 0);
	CHECK(close(ends[1]) == 0 && poll(list, 3, -1) == 3 && list[0].revents == POLLHUP);
	CHECK(epoll_wait(set, events, 1, 0) == 1 && epoll_wait(set, events + 1, 1, 0) == 1);
	CHECK(events[0].data.u32 + events[1].data.u32 == 2 && events[0].data.u32 != events[1].data.u32);
	fd_set readers;
	FD_ZERO(&readers);
	FD_SET(pair[0], &readers);
	FD_SET(pair[1], &readers);
	CHECK(select(pair[1] + 1, &readers, NULL, NULL, NULL) == 1 && FD_ISSET(pair[0], &readers));
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static __thread long own = 5;
static long turn;

static void *take_turns(void *number)
{
	for (int round = 0; round < 50; round++, own++) {
		pthread_mutex_lock(&mutex);
		while (turn % 4 != (long)number)
			pthread_cond_wait(&changed, &mutex);
		turn++;
		pthread_cond_broadcast(&changed);
		pthread_mutex_unlock(&mutex);
	}
	return (void *)own;
}

static void *read_for_ever(void *fd)
{
	return (void *)read((long)fd, &(char){ 0 }, 1);
}

CASE(threads_share_locks_and_can_be_cancelled)
{
	pthread_t threads[4];
	void *result;
	for (long i = 0; i < 4; i++)
		CHECK(pthread_create(&threads[i], NULL, take_turns, (void *)i) == 0);
	CHECK(pthread_detach(threads[0]) == 0);
	for (int i = 1; i < 4; i++)
		CHECK(pthread_join(threads[i], &result) == 0 && result == (void *)55);
	CHECK(turn == 200 && own == 5);
	int ends[2];
	CHECK(pipe(ends) == 0 && pthread_create(threads, NULL, read_for_ever, (void *)(long)ends[0]) == 0);
	CHECK(usleep(10000) == 0 && pthread_cancel(threads[0]) == 0);
	CHECK(pthread_join(threads[0], &result) == 0 && result == PTHREAD_CANCELED);
}

CASE(time_passes)
{
	double before = seconds(CLOCK_MONOTONIC);
	CHECK(usleep(30000) == 0 && seconds(CLOCK_MONOTONIC) - before >= 0.03);
	CHECK(seconds(CLOCK_REALTIME) > 1.6e9 && seconds(CLOCK_PROCESS_CPUTIME_ID) > 0);
	struct timespec now;
	CHECK(clock_gettime(CLOCK_REALTIME, &now) == 0 && pthread_mutex_lock(&mutex) == 0);
	CHECK(pthread_cond_timedwait(&changed, &mutex, &now) == ETIMEDOUT);
}

/* The program that the next two cases start. */
__attribute__((constructor(101))) static void successor(void)
{
	char path[64];
	if (getenv("SUCCESSOR")) {
		dprintf(9, "%s %s %d", getenv("SUCCESSOR"), getcwd(path, sizeof path), fcntl(10, F_GETFD));
		_exit(7);
	}
}

static char *arguments[] = { SELF, NULL }, *environment[] = { "SUCCESSOR=hello", NULL };

CASE(a_spawned_program_inherits)
{
	int ends[2];
	pid_t child;
	posix_spawn_file_actions_t actions;
	CHECK(pipe2(ends, O_CLOEXEC) == 0 && dup3(ends[1], 10, O_CLOEXEC) == 10 && chdir("/tmp") == 0);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], 9);
	CHECK(posix_spawn(&child, SELF, &actions, NULL, arguments, environment) == 0);
	CHECK(finish(child) == 7 && holds(ends[0], "hello /tmp -1"));
	CHECK(close(ends[1]) == 0 && close(10) == 0 && holds(ends[0], ""));
	CHECK(posix_spawn(&child, "/absent", NULL, NULL, arguments, environment) == ENOENT);
	CHECK(posix_spawn(&child, "/etc/passwd", NULL, NULL, arguments, environment) == EACCES);
	int junk = creat("/tmp/junk", 0755);
	CHECK(write(junk, "junk", 4) == 4 && close(junk) == 0);
	FAILS(execve("/tmp/junk", arguments, environment), ENOEXEC);
}

CASE(exec_and_exit_end_the_other_threads)
{
	int ends[2];
	pthread_t thread;
	CHECK(pipe(ends) == 0);
	void *fd = (void *)(long)ends[0];
	CHECK(finish(SPAWN(pthread_create(&thread, NULL, read_for_ever, fd); exit(3))) == 3);
	CHECK(finish(SPAWN(pthread_create(&thread, NULL, read_for_ever, fd);
			   execve(SELF, arguments, environment))) == 7);
}

static volatile sig_atomic_t caught;

static void note(int signal)
{
	caught = signal;
}

CASE(signals_interrupt_or_end_a_process)
{
	int ends[2];
	CHECK(pipe(ends) == 0);
	on_signal(SIGUSR1, note, 0);
	CHECK(raise(SIGUSR1) == 0 && caught == SIGUSR1);
	pid_t parent = getpid(), child = SPAWN(while (usleep(5000) == 0) kill(parent, SIGUSR1));
	FAILS(read(ends[0], &(char){ 0 }, 1), EINTR);
	CHECK(kill(child, SIGTERM) == 0 && finish(child) == -SIGTERM);
	child = SPAWN(for (;;););
	CHECK(kill(child, SIGINT) == 0 && finish(child) == -SIGINT);
	CHECK(finish(SPAWN(abort())) == -SIGABRT && finish(SPAWN(*map(1, PROT_READ) = 1)) == -SIGSEGV);
	CHECK(close(ends[0]) == 0 && finish(SPAWN(CHECK(write(ends[1], "!", 1) == 1))) == -SIGPIPE);
	signal(SIGPIPE, SIG_IGN);
	FAILS(write(ends[1], "!", 1), EPIPE);
}

CASE(a_user_has_no_more_than_its_rights)
{
	CHECK(close(creat("/tmp/private", 0600)) == 0 && setgid(1000) == 0 && setuid(1000) == 0);
	FAILS(open("/tmp/private", O_RDONLY), EACCES);
	FAILS(kill(getppid(), SIGTERM), EPERM);
	FAILS(setuid(0), EPERM);
}
