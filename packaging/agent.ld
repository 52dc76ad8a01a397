/* Added to the linker's own layout. Nothing in an agent unwinds, since a panic aborts, but the compiler
   writes these tables whatever it is told once the standard library is optimised with the program. */
SECTIONS {
    /DISCARD/ : { *(.eh_frame .gcc_except_table*) }
} INSERT AFTER .rodata;
