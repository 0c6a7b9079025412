/* Prints how many nanoseconds one command of tests/tas/probe takes, as its client in Linux sees it.
 *
 *   invoke echo|crash-uart COUNT
 */

#include <err.h>
#include <fcntl.h>
#include <linux/tee.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

enum { ECHO = 0, CRASH_UART = 4 };

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

static void request(int device, unsigned long kind, void *argument, size_t size, const __u32 *result)
{
	struct tee_ioctl_buf_data data = { (__u64)argument, size };
	if (ioctl(device, kind, &data) != 0 || *result != 0)
		err(1, "the TEE answered %#x", *result);
}

int main(int argc, char **argv)
{
	int device = open("/dev/tee0", O_RDWR), count = argc == 3 ? atoi(argv[2]) : 0;
	if (device < 0 || count <= 0)
		errx(1, "no TEE, or no count");
	struct tee_ioctl_open_session_arg opening = {
		.uuid = "\x0b\x7e\x4c\x52\x19\xd3\x4f\x68\xb2\xa7\x8e\x5d\x1c\x6f\x3a\x90",
	};
	request(device, TEE_IOC_OPEN_SESSION, &opening, sizeof opening, &opening.ret);

	size_t size = sizeof(struct tee_ioctl_invoke_arg) + 2 * sizeof(struct tee_ioctl_param);
	struct tee_ioctl_invoke_arg *call = calloc(1, size);
	call->func = strcmp(argv[1], "echo") == 0 ? ECHO : CRASH_UART;
	call->session = opening.session;
	call->num_params = 2;
	call->params[0].attr = TEE_IOCTL_PARAM_ATTR_TYPE_VALUE_INOUT;
	call->params[1].attr = TEE_IOCTL_PARAM_ATTR_TYPE_MEMREF_INOUT;
	call->params[1].c = TEE_MEMREF_NULL;
	double start = now();
	for (int i = 0; i < count; i++)
		request(device, TEE_IOC_INVOKE, call, size, &call->ret);
	printf("%.0f\n", (now() - start) / count);
}
