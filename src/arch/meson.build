lib_sources += files(
  'arm64/instructions.c',
  'arm64/regs.c',
  'arm64/spe.c',
  'regs.c',
  'x86_64/ibs.c',
  'x86_64/instructions.c',
  'x86_64/regs.c',
)
