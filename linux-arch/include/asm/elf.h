/* SPDX-License-Identifier: GPL-2.0-only */
#pragma once

#define ELF_CLASS ELFCLASS64
#define ELF_DATA ELFDATA2LSB

typedef unsigned long elf_greg_t;
typedef elf_greg_t elf_gregset_t[1];
typedef struct {} elf_fpregset_t;
