lib_sources += files(
  'timeline.c',
  'uncore.c',
  'child.c',
  'choose.c',
  'collect.c',
  'control.c',
  'describe.c',
  'loop.c',
  'measurement.c',
  'run.c',
  'spans.c',
  'tasks.c',
  'doctor.c',
)
subdir('record')
