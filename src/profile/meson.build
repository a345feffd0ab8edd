lib_sources += files(
  'keyset.c',
  'profile.c',
  'rows.c',
  'tree.c',
)
