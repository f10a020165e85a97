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
