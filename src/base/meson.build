lib_sources += files(
  'error.c',
  'histogram.c',
  'note.c',
  'output.c',
  'text.c',
)
