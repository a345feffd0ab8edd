lib_sources += files(
  'kallsyms.c',
  'maps.c',
  'proc.c',
  'sysfs.c',
)
