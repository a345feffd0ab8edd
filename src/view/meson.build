lib_sources += files(
  'csv.c',
  'diff.c',
  'openmetrics.c',
  'table.c',
  'view.c',
)
