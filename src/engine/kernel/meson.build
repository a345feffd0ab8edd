bpf_arch = {'x86_64': 'x86', 'aarch64': 'arm64'}[arch]

bpftool = find_program('bpftool', '/usr/sbin/bpftool', native: true)
clang = find_program('clang', native: true)

foreach name : ['gates', 'plain', 'reader']
  # The programs need only the types of asm/types.h, which are alike on both architectures.
  bpf_object = custom_target(name + '.bpf.o',
    input: 'bpf' / name + '.bpf.c',
    output: name + '.bpf.o',
    depfile: name + '.bpf.d',
    command: [
      clang, '-g', '-O2', '-target', 'bpf', '-mcpu=v3', '-ffreestanding',
      '-Wall', '-Wextra', '-Wno-unused-parameter', '-Werror',
      '-D__TARGET_ARCH_' + bpf_arch,
      '-I', meson.project_source_root() / 'src',
      '-idirafter', '/usr/include' / build_machine.cpu_family() + '-linux-gnu',
      '-fdebug-prefix-map=@0@=.'.format(meson.project_source_root()),
      '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
  # Linking drops the DWARF, which is most of the file.
  bpf_linked = custom_target(name + '.linked.o',
    input: bpf_object,
    output: name + '.linked.o',
    command: [bpftool, 'gen', 'object', '@OUTPUT@', '@INPUT@'],
  )
  lib_sources += custom_target(name + '.skel.h',
    input: bpf_linked,
    output: name + '.skel.h',
    capture: true,
    command: [bpftool, 'gen', 'skeleton', '@INPUT@', 'name', name + '_bpf'],
  )
endforeach

lib_sources += custom_target('system_call_names.h',
  output: 'system_call_names.h',
  capture: true,
  command: [
    'sh', '-c', '"$@" -E -dM -include asm/unistd.h -x c /dev/null | grep -o "^#define __NR_[a-z0-9_]*" | sort | sed "s/.*__NR_/SYSTEM_CALL(/; s/$/)/"',
    'sh', cc.cmd_array(),
  ],
)

lib_sources += files(
  'attachments.c',
  'bare_calls.c',
  'bystanders.c',
  'calibrate.c',
  'closer.c',
  'collect.c',
  'config.c',
  'counters.c',
  'crowd.c',
  'describe.c',
  'engine.c',
  'follow.c',
  'hold.c',
  'hold_points.c',
  'hooks.c',
  'links.c',
  'messages.c',
  'probes.c',
  'processes.c',
  'programs.c',
  'reader.c',
  'remap.c',
  'resumes.c',
  'sampling.c',
  'scheduler.c',
  'shadow_stack.c',
  'stubs.c',
  'system_calls.c',
  'tables.c',
  'targets.c',
  'tracee.c',
  'tracer.c',
  'traps.c',
  'vouch.c',
  'trap_log.c',
  'watch.c',
)
