process = executable('process',
  'arguments.c', 'guest.c', 'join.c', 'links.c', 'main.c', 'ports.c', 'sends.c', 'settings.c',
  'strangers.c',
  dependencies: harness_dep,
)
test('process', process,
  env: test_env,
  protocol: 'tap',
  suite: ['process', 'quick'],
  timeout: 300,
)
