lib_sources += files(
  'point.c',
  'words.c',
  'check.c',
  'command_line.c',
  'condition.c',
  'gates_file.c',
  'options.c',
  'predicate.c',
  'spec.c',
  'values.c',
  'event_list.c',
  'metric.c',
)
