lib_sources += files(
  'access.c',
  'bins.c',
  'combine.c',
  'derived.c',
  'json_file.c',
  'json_read.c',
  'json_write.c',
  'result.c',
  'stacks.c',
  'wording.c',
)
