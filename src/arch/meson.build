lib_sources += files(
  'arm64/regs.c',
  'regs.c',
  'x86_64/regs.c',
)
