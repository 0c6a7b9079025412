/* The Raspberry Pi's pins, through both versions of Linux's character device. A pin that is an
 * output reads back what it drives. */

#include "check.h"
#include <linux/gpio.h>
#include <sys/ioctl.h>

static int chip(void)
{
	return open("/dev/gpiochip0", O_RDWR);
}

static int request(uint32_t pin, uint64_t flags)
{
	struct gpio_v2_line_request lines = { .offsets = { pin }, .num_lines = 1, .consumer = "test" };
	lines.config.flags = flags;
	return ioctl(chip(), GPIO_V2_GET_LINE_IOCTL, &lines) == 0 ? lines.fd : -1;
}

static struct gpio_v2_line_info describe(uint32_t pin)
{
	struct gpio_v2_line_info info = { .offset = pin };
	CHECK(ioctl(chip(), GPIO_V2_GET_LINEINFO_IOCTL, &info) == 0);
	return info;
}

static uint64_t get(int lines)
{
	struct gpio_v2_line_values values = { .mask = ~0ull };
	CHECK(ioctl(lines, GPIO_V2_LINE_GET_VALUES_IOCTL, &values) == 0);
	return values.bits;
}

static int set(int lines, uint64_t bits, uint64_t mask)
{
	return ioctl(lines, GPIO_V2_LINE_SET_VALUES_IOCTL, &(struct gpio_v2_line_values){ bits, mask });
}

CASE(the_chip_describes_itself)
{
	struct gpiochip_info info;
	CHECK(ioctl(chip(), GPIO_GET_CHIPINFO_IOCTL, &info) == 0);
	CHECK(info.lines == 58 && strcmp(info.name, "gpiochip0") == 0);
	CHECK(strcmp(describe(17).name, "GPIO17") == 0);
	FAILS(ioctl(chip(), GPIO_V2_GET_LINEINFO_IOCTL, &(struct gpio_v2_line_info){ .offset = 58 }), EINVAL);
	FAILS(ioctl(chip(), GPIO_V2_GET_LINE_IOCTL, NULL), EFAULT);
}

CASE(outputs_in_both_banks_start_and_change_as_asked)
{
	struct gpio_v2_line_request lines = { .offsets = { 17, 42, 5 }, .num_lines = 3 };
	lines.config = (struct gpio_v2_line_config){ .flags = GPIO_V2_LINE_FLAG_OUTPUT, .num_attrs = 1 };
	lines.config.attrs[0].attr.id = GPIO_V2_LINE_ATTR_ID_OUTPUT_VALUES;
	lines.config.attrs[0].attr.values = lines.config.attrs[0].mask = 0b010;
	CHECK(ioctl(chip(), GPIO_V2_GET_LINE_IOCTL, &lines) == 0);
	CHECK(fcntl(lines.fd, F_GETFD) == FD_CLOEXEC);
	CHECK(get(lines.fd) == 0b010);
	CHECK(set(lines.fd, 0b101, 0b011) == 0);
	CHECK(get(lines.fd) == 0b001);
}

CASE(active_low_inverts_the_level)
{
	int line = request(22, GPIO_V2_LINE_FLAG_OUTPUT | GPIO_V2_LINE_FLAG_ACTIVE_LOW);
	CHECK(get(line) == 0);
	struct gpio_v2_line_config as_it_is = {};
	CHECK(ioctl(line, GPIO_V2_LINE_SET_CONFIG_IOCTL, &as_it_is) == 0);
	CHECK(get(line) == 1);
}

CASE(a_line_has_one_user_until_it_is_closed)
{
	int line = request(23, GPIO_V2_LINE_FLAG_OUTPUT);
	CHECK(describe(23).flags == (GPIO_V2_LINE_FLAG_USED | GPIO_V2_LINE_FLAG_OUTPUT));
	CHECK(strcmp(describe(23).consumer, "test") == 0);
	FAILS(request(23, GPIO_V2_LINE_FLAG_INPUT), EBUSY);
	close(line);
	CHECK(describe(23).flags == GPIO_V2_LINE_FLAG_INPUT);
	FAILS(set(request(23, GPIO_V2_LINE_FLAG_INPUT | GPIO_V2_LINE_FLAG_BIAS_PULL_UP), 1, 1), EPERM);
}

CASE(a_refused_request_takes_no_line)
{
	FAILS(request(14, GPIO_V2_LINE_FLAG_OUTPUT), EBUSY);
	FAILS(request(58, GPIO_V2_LINE_FLAG_OUTPUT), EINVAL);
	FAILS(request(24, GPIO_V2_LINE_FLAG_INPUT | GPIO_V2_LINE_FLAG_OUTPUT), EINVAL);
	FAILS(request(24, GPIO_V2_LINE_FLAG_INPUT | GPIO_V2_LINE_FLAG_OPEN_DRAIN), EINVAL);
	FAILS(request(24, GPIO_V2_LINE_FLAG_INPUT | GPIO_V2_LINE_FLAG_EDGE_RISING), ENXIO);
	struct gpio_v2_line_request lines = { .offsets = { 24, 24 }, .num_lines = 2 };
	FAILS(ioctl(chip(), GPIO_V2_GET_LINE_IOCTL, &lines), EBUSY);
	lines.num_lines = 65;
	FAILS(ioctl(chip(), GPIO_V2_GET_LINE_IOCTL, &lines), EINVAL);
	CHECK(describe(24).flags == GPIO_V2_LINE_FLAG_INPUT);
}

CASE(version_one_reaches_the_same_lines)
{
	struct gpiohandle_request lines = { .lineoffsets = { 26, 27 }, .lines = 2, .default_values = { 0, 1 } };
	lines.flags = GPIOHANDLE_REQUEST_OUTPUT;
	CHECK(ioctl(chip(), GPIO_GET_LINEHANDLE_IOCTL, &lines) == 0);
	struct gpiohandle_data data;
	CHECK(ioctl(lines.fd, GPIOHANDLE_GET_LINE_VALUES_IOCTL, &data) == 0);
	CHECK(data.values[0] == 0 && data.values[1] == 1);
	CHECK(ioctl(lines.fd, GPIOHANDLE_SET_LINE_VALUES_IOCTL, &(struct gpiohandle_data){ { 1, 0 } }) == 0);
	CHECK(get(lines.fd) == 0b01);
	struct gpiohandle_config input = { .flags = GPIOHANDLE_REQUEST_INPUT };
	CHECK(ioctl(lines.fd, GPIOHANDLE_SET_CONFIG_IOCTL, &input) == 0);
	struct gpioline_info info = { .line_offset = 27 };
	CHECK(ioctl(chip(), GPIO_GET_LINEINFO_IOCTL, &info) == 0 && info.flags == GPIOLINE_FLAG_KERNEL);
}
