lib_sources += files(
  'timeline.c',
  'uncore.c',
)
