/* Hands a variant's constructors and destructors to guard.c, and only guard.c's to the loader. */
SECTIONS {
  .init_array 0 : { KEEP(*(.init_array.kf_guard)) }
  .fini_array 0 : { KEEP(*(.fini_array.kf_guard)) }
  .data.rel.ro.kf_hooks 0 : ALIGN(8) {
    kfi_init_start = .;
    *(SORT_BY_INIT_PRIORITY(.init_array.*)) *(.init_array)
    kfi_init_end = .;
    kfi_fini_start = .;
    *(SORT_BY_INIT_PRIORITY(.fini_array.*)) *(.fini_array)
    kfi_fini_end = .;
    QUAD(0) /* so that the section is kept when there are none */
  }
}
