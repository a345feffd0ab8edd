lib_sources += files(
  'tally.c',
  'counter/engine.c',
  'counter/task_log.c',
  'counter/totals.c',
)
subdir('inline')
subdir('kernel')
