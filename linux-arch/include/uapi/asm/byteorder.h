/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#include <linux/byteorder/little_endian.h>
