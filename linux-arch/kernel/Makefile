# SPDX-License-Identifier: GPL-2.0-only
extra-y += vmlinux.lds
obj-y += boot.o cpu.o dma.o interrupts.o pci.o tasks.o time.o unused.o
