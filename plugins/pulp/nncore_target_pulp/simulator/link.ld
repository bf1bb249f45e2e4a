ENTRY(_start)
PHDRS { l1 PT_LOAD; l2 PT_LOAD; l3 PT_LOAD; program PT_LOAD; }
SECTIONS {
    .l1 0x10000000 (NOLOAD) : {
        *(.bss.*_l1)
        . = ALIGN(64);
        worker_stacks = .;
        . += 16 * 16400 + 128K;
        stack_top = .;
    } :l1
    .l2_weights 0x20000000 : { . += 4; *(.rodata.*_l2_weights) *(.data* .sdata*) } :l2
    .l2 (NOLOAD) : { *(.bss.*[!3] .sbss*) } :l2
    .l3_weights 0x30000000 : { . += 4; *(.rodata.*_l3_weights) } :l3
    .l3 (NOLOAD) : { *(.bss.*_l3) } :l3
    .text 0x40000000 : { *(.text*) *(.rodata* .srodata*) } :program
    /DISCARD/ : { *(.eh_frame*) }
}
