lib_sources += files(
  'diff.c',
  'limits.c',
  'noise.c',
  'recordings.c',
  'wording.c',
)
