/* Character devices of Linux's drivers: the i6300ESB watchdog, and uinput, which has no hardware. */

#include "check.h"
#include <linux/uinput.h>
#include <linux/watchdog.h>
#include <poll.h>
#include <sys/ioctl.h>

CASE(the_watchdog_takes_requests_and_writes)
{
	struct watchdog_info about = {};
	int dog = open("/dev/watchdog", O_WRONLY), seconds = 200;
	CHECK(ioctl(dog, WDIOC_GETSUPPORT, &about) == 0);
	CHECK(strcmp((char *)about.identity, "i6300ESB timer") == 0);
	CHECK(ioctl(dog, WDIOC_SETTIMEOUT, &seconds) == 0);
	seconds = 0;
	CHECK(ioctl(dog, WDIOC_GETTIMEOUT, &seconds) == 0 && seconds == 200);
	FAILS(ioctl(dog, WDIOC_GETTIMEOUT, NULL), EFAULT);
	FAILS(ioctl(dog, _IO('W', 99)), ENOTTY);
	FAILS(open("/dev/watchdog0", O_WRONLY), EBUSY);
	CHECK(write(dog, "V", 1) == 1 && close(dog) == 0);
}

/* A device's LED events come back to whoever made it. */
CASE(a_read_waits_until_poll_would_end)
{
	struct uinput_setup setup = { .name = "lamp" };
	struct input_event sent = { .type = EV_LED, .code = LED_CAPSL, .value = 1 };
	int input = open("/dev/uinput", O_RDWR);
	struct pollfd watch = { input, POLLIN };
	CHECK(ioctl(input, UI_SET_EVBIT, EV_LED) == 0 && ioctl(input, UI_SET_LEDBIT, LED_CAPSL) == 0);
	CHECK(ioctl(input, UI_DEV_SETUP, &setup) == 0 && ioctl(input, UI_DEV_CREATE) == 0);
	CHECK(poll(&watch, 1, 20) == 0);

	pid_t writer = SPAWN(usleep(100000); CHECK(write(input, &sent, sizeof sent) == sizeof sent));
	/* The page is absent until the read brings it in. */
	struct input_event *got = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(read(input, got, sizeof *got) == sizeof *got && got->type == EV_LED && got->value == 1);
	CHECK(finish(writer) == 0);

	sent.value = 0;
	CHECK(write(input, &sent, sizeof sent) == sizeof sent && poll(&watch, 1, 5000) == 1);
	CHECK(read(input, got, sizeof *got) == sizeof *got && got->value == 0);
	CHECK(fcntl(input, F_SETFL, O_NONBLOCK) == 0);
	FAILS(read(input, got, sizeof *got), EAGAIN);
}
