/* A domain's or a process's image. The image builder defines IMAGE_BASE. */

ENTRY(mortise_serve)

PHDRS {
    code PT_LOAD FLAGS(5);
    constants PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    . = IMAGE_BASE;
    .text : { *(.text .text.*) } :code

    . = ALIGN(4096);
    .rodata : { *(.rodata .rodata.*) } :constants
    .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) } :constants
    .got : { *(.got .got.*) } :constants

    . = ALIGN(4096);
    /* Nothing uses the first word of data. It is what `svcctl fault` aims stray accesses at. */
    .data : { QUAD(0) *(.data .data.*) } :data
    .bss : { *(.bss .bss.*) } :data

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment) }
}
