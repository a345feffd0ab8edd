lib_sources += files(
  'counters.c',
  'self.c',
)
