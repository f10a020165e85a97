# Tests that need no peer.

test('settings_page', find_program('settings_page.sh'),
  args: [weft_command, files('../../docs/settings.md')],
  protocol: 'tap',
  suite: ['unit', 'quick'],
)

test('layers', find_program('layers.py'),
  args: [meson.project_source_root(), core],
  protocol: 'tap',
  suite: ['unit', 'quick'],
)

test('polling',
  executable('polling', 'polling.c',
    link_args: ['-Wl,--wrap=clock_gettime,--wrap=sched_yield,--wrap=epoll_wait'],
    dependencies: [core_dep, cmocka],
  ),
  env: test_env,
  protocol: 'tap',
  suite: ['unit', 'quick'],
)

foreach name : ['addresses', 'containers', 'credit', 'ended', 'lock', 'match', 'probe', 'secrets',
  'settings']
  test(name, executable(name, name + '.c', dependencies: [core_dep, cmocka]),
    env: test_env,
    protocol: 'tap',
    suite: ['unit', 'quick'] + (name == 'lock' ? ['threads'] : []),
    timeout: 120,
  )
endforeach
