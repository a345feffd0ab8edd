lib_sources += files(
  'ring.c',
)
