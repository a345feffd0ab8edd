lib_sources += files(
  'grid.c',
)
