lib_sources += files(
  'csv.c',
  'diff.c',
  'notes.c',
  'openmetrics.c',
  'table.c',
  'view.c',
)
