/* Pseudo-terminals: their nodes, their two sides, and job control on them. */

#include "check.h"
#include <poll.h>
#include <pty.h>
#include <sys/ioctl.h>
#include <termios.h>

static int master, slave;
static char name[32], bytes[1 << 16];

static void open_both(void)
{
	CHECK(openpty(&master, &slave, name, NULL, NULL) == 0);
}

/* Reads until `expected` is complete, since Linux delivers it in pieces. */
static int gives(int fd, const char *expected)
{
	size_t done = 0;
	for (ssize_t count = 1; count > 0 && done < strlen(expected); done += count)
		count = read(fd, bytes + done, strlen(expected) - done);
	return memcmp(bytes, expected, strlen(expected)) == 0;
}

static sigset_t block(int signal)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, signal);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return set;
}

static int arrives(sigset_t set)
{
	return sigtimedwait(&set, NULL, &(struct timespec){ 20 }) > 0;
}

CASE(a_slave_has_a_node_while_its_master_is_open)
{
	struct stat facts;
	master = posix_openpt(O_RDWR | O_NOCTTY);
	CHECK(ptsname_r(master, name, sizeof name) == 0 && stat(name, &facts) == 0);
	CHECK(S_ISCHR(facts.st_mode) && facts.st_rdev >> 8 == 136 && facts.st_uid == geteuid());
	FAILS(open(name, O_RDWR | O_NOCTTY), EIO);
	CHECK(grantpt(master) == 0 && unlockpt(master) == 0);
	slave = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
	CHECK(isatty(slave) && strcmp(ttyname(slave), name) == 0 && fcntl(slave, F_GETFD) == FD_CLOEXEC);
	FAILS(ioctl(slave, TIOCGPTN, &(int){ 0 }), ENOTTY);
	CHECK(close(master) == 0);
	FAILS(stat(name, &facts), ENOENT);
}

CASE(a_removed_node_does_not_lead_to_the_next_terminal)
{
	open_both();
	char link[32];
	sprintf(link, "/proc/self/fd/%d", open(name, O_PATH));
	CHECK(close(slave) == 0 && close(master) == 0);
	open_both();
	FAILS(open(link, O_RDWR | O_NOCTTY), EIO);
}

CASE(lines_are_edited_and_echoed)
{
	open_both();
	CHECK(write(master, "ab\177c\r", 5) == 5 && gives(slave, "ac\n"));
	CHECK(gives(master, "ab\b \bc\r\n"));
	CHECK(write(slave, "out\n", 4) == 4 && gives(master, "out\r\n"));
	CHECK(write(master, "\4", 1) == 1 && read(slave, bytes, 9) == 0);
}

CASE(the_old_structure_changes_only_the_modes_that_it_has)
{
	open_both();
	struct termio old;
	struct termios modes;
	CHECK(ioctl(slave, TCGETA, &old) == 0 && old.c_lflag & ECHO && old.c_cc[VINTR] == 3);
	old.c_lflag &= ~ECHO;
	CHECK(ioctl(slave, TCSETAF, &old) == 0 && tcgetattr(slave, &modes) == 0);
	CHECK(!(modes.c_lflag & ECHO) && modes.c_cc[VSUSP] == 26);
}

CASE(much_data_passes_either_way)
{
	open_both();
	struct termios modes;
	CHECK(tcgetattr(slave, &modes) == 0);
	cfmakeraw(&modes);
	CHECK(tcsetattr(master, TCSADRAIN, &modes) == 0);
	static char text[sizeof bytes];
	for (size_t i = 0; i + 1 < sizeof text; i++)
		text[i] = 1 + i % 251;
	pid_t child = SPAWN(CHECK(gives(slave, text)); CHECK(write(slave, text, sizeof text - 1) > 0));
	CHECK(write(master, text, sizeof text - 1) == sizeof text - 1);
	CHECK(gives(master, text) && finish(child) == 0);
}

CASE(a_master_without_slaves_is_drained_and_then_fails)
{
	open_both();
	CHECK(write(slave, "bye", 3) == 3 && close(slave) == 0 && gives(master, "bye"));
	FAILS(read(master, bytes, 1), EIO);
	struct pollfd entry = { master, POLLIN };
	CHECK(poll(&entry, 1, 0) == 1 && entry.revents == POLLHUP);
	CHECK(open(name, O_RDWR | O_NOCTTY) >= 0 && poll(&entry, 1, 0) == 0);
}

CASE(closing_the_master_hangs_up_the_session)
{
	open_both();
	sigset_t hang_up = block(SIGHUP);
	CHECK(setsid() > 0 && ioctl(slave, TIOCSCTTY, 0) == 0 && close(master) == 0);
	CHECK(arrives(hang_up) && read(slave, bytes, 1) == 0);
	FAILS(write(slave, "x", 1), EIO);
	FAILS(tcgetpgrp(slave), EIO);
	FAILS(open("/dev/tty", O_RDWR), ENXIO);
}

CASE(keys_and_a_new_size_signal_the_foreground)
{
	open_both();
	sigset_t interrupt = block(SIGINT), resize = block(SIGWINCH);
	FAILS(tcgetsid(master), ENOTTY);
	CHECK(setsid() > 0 && open(name, O_RDWR) >= 0);
	CHECK(tcgetsid(master) == getpid() && tcgetpgrp(slave) == getpid());
	CHECK(write(master, "\3", 1) == 1 && arrives(interrupt) && gives(master, "^C"));
	struct winsize size = { 24, 80 };
	CHECK(ioctl(master, TIOCSWINSZ, &size) == 0 && arrives(resize));
	size.ws_col = 0;
	CHECK(ioctl(open("/dev/tty", O_RDWR), TIOCGWINSZ, &size) == 0 && size.ws_col == 80);
}

CASE(a_session_has_one_terminal_and_a_terminal_one_session)
{
	open_both();
	int first = slave;
	open_both();
	signal(SIGHUP, SIG_IGN);
	CHECK(setsid() > 0 && ioctl(first, TIOCSCTTY, 0) == 0);
	FAILS(ioctl(slave, TIOCSCTTY, 0), EPERM);
	FAILS(tcgetpgrp(slave), ENOTTY);
	CHECK(finish(SPAWN(setsid(); FAILS(ioctl(first, TIOCSCTTY, 0), EPERM))) == 0);
	CHECK(finish(SPAWN(CHECK(ioctl(first, TIOCNOTTY) == 0);
			   FAILS(open("/dev/tty", O_RDWR), ENXIO))) == 0);
	CHECK(ioctl(first, TIOCNOTTY) == 0 && ioctl(slave, TIOCSCTTY, 0) == 0);
}

CASE(a_background_reader_is_stopped)
{
	open_both();
	signal(SIGHUP, SIG_IGN);
	CHECK(setsid() > 0 && ioctl(slave, TIOCSCTTY, 0) == 0);
	pid_t child = SPAWN(setpgid(0, 0); CHECK(gives(slave, "go\n")));
	int status;
	CHECK(waitpid(child, &status, WUNTRACED) == child && WSTOPSIG(status) == SIGTTIN);
	CHECK(tcsetpgrp(slave, child) == 0 && kill(child, SIGCONT) == 0);
	CHECK(write(master, "go\n", 3) == 3 && finish(child) == 0);
}

CASE(packets_tell_of_flushes_and_flow)
{
	open_both();
	CHECK(ioctl(master, TIOCPKT, &(int){ 1 }) == 0 && write(slave, "x", 1) == 1);
	CHECK(read(master, bytes, 9) == 2 && bytes[0] == TIOCPKT_DATA && bytes[1] == 'x');
	CHECK(tcflush(slave, TCIFLUSH) == 0 && tcflow(slave, TCOOFF) == 0);
	CHECK(read(master, bytes, 9) == 1 && bytes[0] == (TIOCPKT_FLUSHREAD | TIOCPKT_STOP));
}
