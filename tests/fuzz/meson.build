# Every fuzz_NAME.c here is a target.
sources = run_command('find', '.', '-maxdepth', '1', '-name', 'fuzz_*.c', '-printf', '%f\n',
  check: true,
)
foreach source : sources.stdout().split()
  executable(source.split('.')[0], source,
    dependencies: core_dep,
    c_args: '-Wno-missing-prototypes',
    link_args: '-fsanitize=fuzzer',
  )
endforeach
