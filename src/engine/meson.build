lib_sources += files(
  'tally.c',
)
subdir('inline')
