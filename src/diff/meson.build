lib_sources += files(
  'call_trees.c',
  'diff.c',
  'gains.c',
  'limits.c',
  'noise.c',
  'recordings.c',
  'soft_code.c',
  'wording.c',
)
