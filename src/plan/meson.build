lib_sources += files(
  'events.c',
)
