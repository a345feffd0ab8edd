lib_sources += files(
  'array.c',
  'error.c',
  'histogram.c',
  'note.c',
  'output.c',
  'text.c',
)
