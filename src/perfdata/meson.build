lib_sources += files(
  'sample.c',
)
