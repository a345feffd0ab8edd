datadir = get_option('datadir')
docdir = datadir / 'doc/gateprof'

install_data('completions/gateprof.bash',
  rename: 'gateprof',
  install_dir: datadir / 'bash-completion/completions',
)
install_data('completions/gateprof.zsh',
  rename: '_gateprof',
  install_dir: datadir / 'zsh/site-functions',
)
install_subdir('../docs', strip_directory: true, install_dir: docdir)
install_subdir('../examples', install_dir: docdir)

custom_target('unit',
  input: 'gateprof@.service',
  output: 'gateprof@.service',
  command: [
    'sed', 's|/usr/bin/gateprof|' + get_option('prefix') / get_option('bindir') / 'gateprof|',
    '@INPUT@',
  ],
  capture: true,
  install: true,
  install_dir: 'lib/systemd/system',
)

# The pages are made from what the program prints for --help, so it must be able to run here.
if meson.can_run_host_binaries() and get_option('b_sanitize') == 'none'
  custom_target('manual pages',
    input: 'manual.roff',
    output: 'man1',
    command: [find_program('make-manual'), gateprof, '@INPUT@', '@OUTPUT@'],
    install: true,
    install_dir: get_option('mandir'),
  )
endif
