project('gateprof', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu17', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
arch = host_machine.cpu_family()

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGP_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla',
  '-Wno-unused-parameter', '-Wno-missing-field-initializers',
  language: 'c',
)

if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all', language: 'c')
endif

glib = dependency('glib-2.0')
lib_deps = [
  glib,
  dependency('threads'),
  # Loaded at its first use.
  dependency('capstone', include_type: 'system').partial_dependency(compile_args: true, includes: true),
  dependency('json-c'),
  dependency('libbpf'),
  dependency('libdw'),
  dependency('libelf'),
  dependency('liblzma'),
  dependency('libtraceevent', include_type: 'system'),
  dependency('libtracefs', include_type: 'system'),
  dependency('libzstd'),
  dependency('zlib'),
  cc.find_library('Zydis'),
  cc.find_library('iberty'),
  cc.find_library('m'),
  cc.find_library('pfm'),
]

public_include = include_directories('include')
private_include = include_directories('include', 'src')

# A folder uses only those before it.
lib_sources = []
subdir('src/base')
subdir('src/linux')
subdir('src/format')
subdir('src/arch')
subdir('src/spec')
subdir('src/pmu')
subdir('src/symbols')
subdir('src/unwind')
subdir('src/locate')
subdir('src/values')
subdir('src/perfdata')
subdir('src/profile')
subdir('src/result')
subdir('src/diff')
subdir('src/view')
subdir('src/export')
subdir('src/why')
subdir('src/plan')
subdir('src/engine')
subdir('src/run')
subdir('src/record')
subdir('src/self')

core = static_library('gateprof-core', lib_sources,
  include_directories: private_include,
  dependencies: lib_deps,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
core_dep = declare_dependency(
  link_with: core,
  include_directories: private_include,
  dependencies: lib_deps,
)

if not get_option('fuzz')
  version_script = meson.project_source_root() / 'packaging/libgateprof.map'
  libgateprof = shared_library('gateprof',
    link_whole: core,
    link_args: '-Wl,--version-script=' + version_script,
    link_depends: version_script,
    version: meson.project_version(),
    soversion: 0,
    install: true,
  )
  install_subdir('include/gateprof', install_dir: get_option('includedir'))
  # Binding early keeps the dynamic linker out of a region's first span.
  # Named by flags, since the target would bring along its libraries, which no header needs.
  import('pkgconfig').generate(
    name: 'gateprof',
    description: 'Measure exactly the part of a program that you point at',
    libraries: ['-L${libdir}', '-lgateprof', '-Wl,-z,now'],
  )
endif

# The program sees the public headers, and those of src/format by their relative path.
cli_sources = []
cli_deps = [glib]
subdir('src/cli')
subdir('src/tui')
gateprof = executable('gateprof', cli_sources,
  include_directories: public_include,
  link_with: core,
  # The functions that `doctor --check` measures must outlive a strip.
  link_args: '-Wl,--export-dynamic-symbol=gateprof_check_*',
  dependencies: cli_deps,
  install: true,
)

subdir('packaging')
if get_option('tests')
  subdir('tests/unit')
endif
if get_option('fuzz')
  subdir('tests/fuzz')
endif
