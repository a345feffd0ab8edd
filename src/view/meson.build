lib_sources += files(
  'call_log.c',
  'call_tree.c',
  'csv.c',
  'diff.c',
  'notes.c',
  'openmetrics.c',
  'table.c',
  'view.c',
)
