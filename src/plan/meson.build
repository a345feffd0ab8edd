lib_sources += files(
  'events.c',
  'bind.c',
  'family.c',
  'gates.c',
  'kernel_points.c',
  'objects.c',
  'plan.c',
  'rules.c',
  'switches.c',
  'target.c',
)
