# The pages' styles and scripts become string constants.
assets = configuration_data()
foreach name : ['flamegraph.css', 'flamegraph.js', 'page.css', 'page.js']
  escaped = import('fs').read(name).replace('\\', '\\\\').replace('"', '\\"')
  escaped = escaped.replace('\n', '\\n').replace('?', '\\?')
  assets.set('GP_ASSET_' + name.underscorify().to_upper(), '"' + escaped + '"')
endforeach
configure_file(output: 'assets.h', configuration: assets)

lib_deps += dependency('libprotobuf-c')
lib_sources += custom_target('pprof',
  input: 'pprof.proto',
  output: ['pprof.pb-c.c', 'pprof.pb-c.h'],
  command: [find_program('protoc-c'), '-I@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@PLAINNAME@'],
)

lib_sources += files(
  'callgrind.c',
  'export.c',
  'flamegraph.c',
  'folded.c',
  'html.c',
  'html_tree.c',
  'page.c',
  'pprof.c',
  'trace.c',
  'trace_calls.c',
  'trace_events.c',
  'tree.c',
)
