lib_sources += files(
  'access.c',
  'bins.c',
  'call_tree.c',
  'call_tree_json.c',
  'combine.c',
  'derived.c',
  'json_file.c',
  'json_read.c',
  'json_write.c',
  'result.c',
  'stacks.c',
  'wording.c',
)
