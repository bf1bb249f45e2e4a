ENTRY(_start)
SECTIONS {
    .l1 0x10000000 (NOLOAD) : {
        *(.bss.*_l1)
        . = ALIGN(64);
        worker_stacks = .;
        . += 16 * 16400 + 128K;
        stack_top = .;
    }
    .l3 0x30000000 : { *(.rodata.*_l3_weights) *(.bss.*_l3) }
    .l2 0x20000000 : { *(.rodata.*_l2_weights) *(.data* .sdata*) *(.bss* .sbss* COMMON) }
    .text 0x40000000 : { *(.text*) *(.rodata* .srodata*) }
    /DISCARD/ : { *(.eh_frame*) }
}
