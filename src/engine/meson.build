lib_sources += files(
  'debuggers.c',
  'live_code.c',
  'engine.c',
  'estimate.c',
  'tally.c',
  'breakpoint/engine.c',
  'breakpoint/places.c',
  'breakpoint/spans.c',
  'uncore/timeline.c',
  'uncore/uncore.c',
  'counter/engine.c',
  'counter/task_log.c',
  'counter/totals.c',
)
subdir('inline')
subdir('kernel')
