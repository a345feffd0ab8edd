lib_sources += files(
  'escape.c',
  'grid.c',
  'json_writer.c',
  'name.c',
  'number.c',
)
