# SPDX-License-Identifier: GPL-2.0-only

machine := $(shell $(CC) -dumpmachine)

# A process lies far above 4 GiB, and keeps no floating-point state.
KBUILD_CFLAGS := $(filter-out -fno-PIE,$(KBUILD_CFLAGS)) -fPIE -mgeneral-regs-only
KBUILD_CFLAGS += -fno-asynchronous-unwind-tables -fno-unwind-tables
KBUILD_CFLAGS += -include $(srctree)/include/linux/hidden.h
KBUILD_CFLAGS += $(if $(filter x86_64-%,$(machine)),-mno-red-zone -fcf-protection=none)

# One relocatable object, in which only the entry points of <asm/host.h> can be seen.
PHONY += container
container: vmlinux.a
	$(LD) -r --gc-sections -z noexecstack -T $(KBUILD_LDS) -o container.o \
		$$($(NM) -g --defined-only arch/mortise/built-in.a | awk '$$3 ~ /^mortise_/ { print "-u" $$3 }') \
		--whole-archive vmlinux.a --no-whole-archive $(KBUILD_VMLINUX_LIBS)
	$(OBJCOPY) --wildcard --keep-global-symbol='mortise_*' container.o
