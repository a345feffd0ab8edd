lib_sources += files(
  'arm64/instructions.c',
  'arm64/regs.c',
  'arm64/spe.c',
  'regs.c',
  'x86_64/ibs.c',
  'x86_64/instructions.c',
  'x86_64/regs.c',
)

has_rewriter = arch == 'x86_64'
if has_rewriter
  lib_sources += files(
    'rewriter.c',
    'x86_64/rewriter/emit.c',
    'x86_64/rewriter/go_code.c',
    'x86_64/rewriter/layout.c',
    'x86_64/rewriter/reach.c',
    'x86_64/rewriter/rewriter.c',
    'x86_64/rewriter/steps.c',
    'x86_64/rewriter/system_calls.c',
  )
endif
