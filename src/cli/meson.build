cli_sources += files(
  'cli.c',
  'list.c',
  'main.c',
  'view.c',
)
