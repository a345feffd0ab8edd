lib_sources += files(
  'child.c',
  'choose.c',
  'collect.c',
  'control.c',
  'describe.c',
  'doctor.c',
  'engines.c',
  'listeners.c',
  'loop.c',
  'measurement.c',
  'run.c',
  'spans.c',
)
