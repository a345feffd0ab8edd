cmocka = dependency('cmocka')

foreach name : [
  'event_list',
  'metric',
  'timeline',
  'deadline',
  'text',
]
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [core_dep, cmocka]))
endforeach
