cmocka = dependency('cmocka')

foreach name : [
  'deadline',
  'text',
]
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [core_dep, cmocka]))
endforeach
