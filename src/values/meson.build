lib_sources += files(
  'compile.c',
  'datum.c',
  'declarations.c',
  'formula.c',
  'kernel_names.c',
  'listing.c',
  'location.c',
  'names.c',
  'passing.c',
  'type.c',
  'type_btf.c',
  'type_dwarf.c',
)
