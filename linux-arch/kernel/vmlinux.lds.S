/* SPDX-License-Identifier: GPL-2.0-only */
/* Gathers Linux's many sections into the four that a unit of Mortise's has. Nothing is freed. */

#include <asm/cache.h>
#include <asm/thread_info.h>
#include <asm-generic/vmlinux.lds.h>

#define QUIRKS(pass) BOUNDED_SECTION_PRE_LABEL(.pci_fixup_##pass, _pci_fixups_##pass, __start, __end)

jiffies = jiffies_64;

SECTIONS
{
	.text.container : {
		_text = .;
		_stext = .;
		TEXT_TEXT
		SCHED_TEXT
		LOCK_TEXT
		IRQENTRY_TEXT
		SOFTIRQENTRY_TEXT
		_sinittext = .;
		INIT_TEXT
		_einittext = .;
		EXIT_TEXT
		_etext = .;
	}

	.rodata.container : {
		__start_rodata = .;
		*(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .ref.rodata)
		SCHED_DATA
		. = ALIGN(8);
		QUIRKS(early) QUIRKS(header) QUIRKS(final) QUIRKS(enable)
		QUIRKS(resume) QUIRKS(suspend) QUIRKS(resume_early) QUIRKS(suspend_late)
		BOUNDED_SECTION_BY(__param, ___param)
		BOUNDED_SECTION_BY(__modver, ___modver)
		BOUNDED_SECTION_BY(__ex_table, ___ex_table)
		BOUNDED_SECTION_BY(.builtin_fw, _builtin_fw)
		__start_notes = .;
		__stop_notes = .;
		__end_rodata = .;
	}

	.data.container : {
		_sdata = .;
		INIT_TASK_DATA(THREAD_SIZE)
		PAGE_ALIGNED_DATA(PAGE_SIZE)
		CACHELINE_ALIGNED_DATA(L1_CACHE_BYTES)
		READ_MOSTLY_DATA(L1_CACHE_BYTES)
		RO_AFTER_INIT_DATA
		DATA_DATA
		*(.data..percpu* .data.rel .data.rel.*)
		__init_begin = .;
		INIT_DATA
		EXIT_DATA
		INIT_SETUP(16)
		INIT_CALLS
		CON_INITCALL
		__init_end = .;
		_edata = .;
	}

	.bss.container : {
		__bss_start = .;
		*(.bss .bss.* COMMON)
		__bss_stop = .;
		_end = .;
	}

	/DISCARD/ : { EXIT_CALL COMMON_DISCARDS *(.note.* .comment .eh_frame) }
}
