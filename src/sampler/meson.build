lib_sources += files(
  'deadline.c',
)
