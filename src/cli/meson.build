cli_sources += files(
  'cli.c',
  'list.c',
  'main.c',
  'view.c',
  'list_events.c',
)
