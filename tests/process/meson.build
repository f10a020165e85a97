process = executable('process',
  'arguments.c', 'embedding.c', 'join.c', 'links.c', 'main.c', 'ports.c', 'sends.c', 'settings.c',
  'unauthenticated.c',
  dependencies: harness_dep,
)
test('process', process,
  env: test_env,
  protocol: 'tap',
  suite: ['process', 'quick'],
  timeout: 300,
)
