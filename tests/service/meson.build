# weft under a service: clients that come, go and misbehave, and the example of docs/service.md.

test('service_errors', find_program('errors.sh'),
  env: {'BUILD': meson.project_build_root()},
  depends: modules + examples + [weft_command],
  protocol: 'tap',
  suite: ['service', 'unsanitized'],
  timeout: 120,
)
