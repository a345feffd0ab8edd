bpf_arch = {'x86_64': 'x86', 'aarch64': 'arm64'}[arch]

# The programs need only the types of asm/types.h, which are alike on both architectures.
bpf_object = custom_target('gates.bpf.o',
  input: 'bpf/gates.bpf.c',
  output: 'gates.bpf.o',
  depfile: 'gates.bpf.d',
  command: [
    find_program('clang', native: true), '-g', '-O2', '-target', 'bpf', '-mcpu=v3',
    '-Wall', '-Wextra', '-Wno-unused-parameter', '-Werror',
    '-D__TARGET_ARCH_' + bpf_arch,
    '-I', meson.project_source_root() / 'src',
    '-idirafter', '/usr/include' / build_machine.cpu_family() + '-linux-gnu',
    '-fdebug-prefix-map=@0@=.'.format(meson.project_source_root()),
    '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@',
  ],
)
bpftool = find_program('bpftool', '/usr/sbin/bpftool', native: true)

# Linking drops the DWARF, which is most of the file.
bpf_linked = custom_target('gates.linked.o',
  input: bpf_object,
  output: 'gates.linked.o',
  command: [bpftool, 'gen', 'object', '@OUTPUT@', '@INPUT@'],
)
lib_sources += custom_target('gates.skel.h',
  input: bpf_linked,
  output: 'gates.skel.h',
  capture: true,
  command: [bpftool, 'gen', 'skeleton', '@INPUT@', 'name', 'gates_bpf'],
)

lib_sources += files(
  'calibrate.c',
  'code.c',
  'collect.c',
  'columns.c',
  'describe.c',
  'engine.c',
  'follow.c',
  'hold.c',
  'hooks.c',
  'links.c',
  'load.c',
  'notices.c',
  'stubs.c',
  'tables.c',
  'watch.c',
)
