lib_sources += files(
  'kallsyms.c',
  'maps.c',
  'proc.c',
  'sleeper.c',
  'sysfs.c',
)
