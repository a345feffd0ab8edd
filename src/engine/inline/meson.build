if not has_rewriter
  lib_sources += files('unsupported.c')
  subdir_done()
endif

# The agent runs inside the target, between any two of its instructions, so it takes none of the
# build's flags: no libc, no vector registers, no sanitizer, no stack protector.
agent_sources = files(
  'agent/account.c',
  'agent/ask.c',
  'agent/cells.c',
  'agent/deliver.c',
  'agent/divert.c',
  'agent/exec.c',
  'agent/memory.c',
  'agent/meter.c',
  'agent/modules.c',
  'agent/overhead.c',
  'agent/probe.c',
  'agent/quick.c',
  'agent/sandbox.c',
  'agent/span.c',
  'agent/start.c',
  'agent/task.c',
  'agent/text.c',
  'agent/thread.c',
  'agent/wrappers.c',
  'agent' / arch / 'entry.S',
  'agent' / arch / 'quick.S',
)
agent_headers = files(
  'agent/agent.h',
  'agent/counter_page.h',
  'agent/filter.h',
  'agent/meter.h',
  'agent/task.h',
  'agent/thread.h',
  'agent' / arch / 'entry.inc',
  'agent' / arch / 'machine.h',
  'agent' / arch / 'offsets.h',
  '../../arch/patch.h',
  'protocol.h',
  '../../base/bucket.h',
  '../../gate/frame.h',
  '../../gate/inline.h',
  '../../gate/operand.h',
  '../../gate/outcome.h',
  '../../gate/predicate.h',
  '../../gate/rules.h',
  '../../gate/selection.h',
)
agent = custom_target('agent',
  input: agent_sources,
  depend_files: agent_headers,
  output: 'gateprof-agent.so',
  command: [
    cc.cmd_array(), '-std=gnu17', '-D_GNU_SOURCE', '-I' + meson.project_source_root() / 'src',
    '-Wall', '-Wextra', '-Wno-unused-parameter', '-Wno-missing-field-initializers',
    get_option('werror') ? '-Werror' : [],
    cc.get_id() == 'gcc' ? ['-flto', '-mstringop-strategy=unrolled_loop'] : [],
    '-O2', '-fPIC', '-fvisibility=hidden', '-ffreestanding', '-mgeneral-regs-only',
    '-fno-stack-protector', '-fno-strict-aliasing', '-fcf-protection=none', '-U_FORTIFY_SOURCE',
    '-fasynchronous-unwind-tables',
    '-shared', '-nostdlib', '-Wl,-z,defs,-z,now,-z,initfirst',
    '-Wl,--eh-frame-hdr', '@INPUT@', '-o', '@OUTPUT@',
  ],
)

lib_sources += custom_target('embedded agent',
  input: ['embedded.S', agent],
  output: 'embedded.o',
  command: [cc.cmd_array(), '-c', '-DAGENT_FILE="@INPUT1@"', '@INPUT0@', '-o', '@OUTPUT@'],
)
lib_sources += files(
  'peer_identity.c',
  'channel.c',
  'check.c',
  'drain.c',
  'engine.c',
  'collect.c',
  'patch_sets.c',
  'notes.c',
  'probes.c',
  'program.c',
  'serve.c',
  'surcharge.c',
  'watched.c',
  'whole.c',
)
