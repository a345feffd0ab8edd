lib_sources += files(
  'error.c',
  'histogram.c',
  'output.c',
  'text.c',
)
