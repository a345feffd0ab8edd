cli_sources += files(
  'cli.c',
  'list.c',
  'list_points.c',
  'main.c',
  'view.c',
  'list_events.c',
)
