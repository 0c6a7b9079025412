/* SPDX-License-Identifier: GPL-2.0-only */
/* No program is traced here. */
