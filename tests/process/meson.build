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

# Linked statically, since the loader ignores a set-user-ID program's relative library path.
test('set-user-id', find_program('set_user_id.sh'),
  args: [executable('opener', 'opener.c', dependencies: core_dep)],
  env: {'COMMAND': weft_command.full_path()},
  protocol: 'tap',
  suite: ['process', 'quick', 'unsanitized'],
)
