lib_sources += files(
  'rules.c',
  'unwind.c',
)
