cmocka = dependency('cmocka')

foreach name : [
  'actions',
  'agent',
  'budget',
  'estimate',
  'event_list',
  'formulas',
  'gate',
  'metric',
  'timeline',
  'deadline',
  'recorder',
  'spool',
  'condition',
  'point',
  'run',
  'soft_float',
  'spec',
  'noise',
  'result',
  'instructions',
  'names',
  'objects',
  'text',
  'truncation',
]
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [core_dep, cmocka]),
    workdir: meson.project_source_root(),
  )
endforeach
