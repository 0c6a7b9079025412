/* The kernel's image. It is booted as a flat file, so the header comes first. The image builder
   defines IMAGE_BASE, and appends the payload at __image_end. */

ENTRY(_start)

PHDRS {
    code PT_LOAD FLAGS(5);
    constants PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    . = IMAGE_BASE;
    .text : {
        KEEP(*(.boot))
        /* GATE_CALL and GATE_REPLY of the native ABI. */
        . = ABSOLUTE(IMAGE_BASE) + 0x1000;
        KEEP(*(.gate.call))
        . = ABSOLUTE(IMAGE_BASE) + 0x1100;
        KEEP(*(.gate.reply))
        *(.text .text.*)
    } :code

    . = ALIGN(4096);
    __code_end = .;
    .rodata : { *(.rodata .rodata.*) } :constants
    .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) } :constants
    .got : { *(.got .got.*) } :constants

    . = ALIGN(4096);
    __constants_end = .;
    .data : { *(.data .data.*) } :data
    .bss : { *(.bss .bss.*) . = ALIGN(4096); } :data
    __image_end = .;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment) }
}
