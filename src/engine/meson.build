lib_sources += files(
  'tally.c',
)
