# The handshake and the records by themselves, and then two endpoints with somebody between them.

foreach name : ['handshakes', 'launcher', 'newcomers', 'records']
  test(name, executable(name, name + '.c', dependencies: [core_dep, cmocka]),
    env: test_env,
    protocol: 'tap',
    suite: ['security', 'quick'],
    timeout: 120,
  )
endforeach

test('on_the_path',
  executable('on_the_path', 'on_the_path.c', 'proxy.c',
    dependencies: [harness_dep, libsodium],
  ),
  env: test_env,
  protocol: 'tap',
  suite: ['security', 'quick'],
  timeout: 300,
)

test('beside_openssl',
  executable('beside_openssl', 'beside_openssl.c', dependencies: [harness_dep, openssl]),
  env: test_env,
  protocol: 'tap',
  suite: ['security', 'quick'],
  timeout: 120,
)

test('encryption-setting', find_program('settings.sh'),
  env: {'COMMAND': weft_command.full_path()},
  depends: [weft_command, modules],
  protocol: 'tap',
  suite: ['security', 'quick'],
  timeout: 120,
)

test('captures', find_program('captures.sh'),
  env: {'BUILD': meson.project_build_root()},
  depends: [weft_command, executable('talker', 'talker.c', dependencies: weft_dep)],
  protocol: 'tap',
  suite: ['security', 'unsanitized'],
  timeout: 300,
)
