/* Added to the linker's own layout. */
SECTIONS {
    /* Tables of character sets that no source reads would otherwise lie among what is used. */
    .rodata.unused : { *(.rodata.*encoding_rs*data*) }
    /* Nothing in an agent unwinds, since a panic aborts, but the compiler writes these tables whatever it is told. */
    /DISCARD/ : { *(.eh_frame .gcc_except_table*) }
} INSERT AFTER .rodata;
