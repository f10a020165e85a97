# weft under a service: clients that come, go and misbehave, and the example of docs/service.md.

foreach name, suites : {'errors': ['unsanitized'], 'kv': []}
  test('service_' + name, find_program(name + '.sh'),
    env: {'BUILD': meson.project_build_root()},
    depends: modules + examples + [weft_command],
    protocol: 'tap',
    suite: ['service'] + suites,
    timeout: 240,
  )
endforeach

crowd_of_clients = executable('crowd', 'clients.c', 'crowd.c', dependencies: harness_dep)
foreach provider, suites : {'tcp': [], 'shm': ['unsanitized']}
  test('service_crowd_' + provider, crowd_of_clients,
    args: ['--provider=' + provider, 'a_thousand_*'],
    env: test_env + {'WEFT_PROVIDERS': provider},
    protocol: 'tap',
    suite: ['service'] + suites,
    timeout: 240,
  )
endforeach
