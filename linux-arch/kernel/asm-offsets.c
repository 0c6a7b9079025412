// SPDX-License-Identifier: GPL-2.0-only
/* The build asks for this file, though there is no assembly to need offsets. */

#include <linux/kbuild.h>

int main(void)
{
	BLANK();
	return 0;
}
