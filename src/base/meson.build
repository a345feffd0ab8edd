lib_sources += files(
  'error.c',
  'text.c',
)
