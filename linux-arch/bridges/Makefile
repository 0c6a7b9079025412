# SPDX-License-Identifier: GPL-2.0-only
obj-y += characters.o disks.o files.o links.o ufs.o volumes.o
# For drivers/base/base.h and fs/internal.h.
ccflags-y += -I$(srctree)
