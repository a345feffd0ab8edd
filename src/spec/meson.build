lib_sources += files(
  'point.c',
  'words.c',
)
