/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

/* Without an MMU there is nothing to define. */
