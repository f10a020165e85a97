harness_library = static_library('harness',
  'check.c', 'driver.c', 'endpoint.c', 'launch.c', 'operation.c', 'pattern.c', 'port.c', 'rank.c',
  dependencies: [weft_dep, cmocka, threads],
)
harness_dep = declare_dependency(
  link_with: harness_library,
  include_directories: '.',
  dependencies: [weft_dep, threads, cc.find_library('dl', required: false)],
)
