# The `weft` command, used as a person would use it.

command_env = test_env + {
  'COMMAND': weft_command.full_path(),
  'SANITIZERS': get_option('b_sanitize'),
  'SOURCE': meson.project_source_root(),
  'VERSION': meson.project_version(),
}

foreach name, suites : {
  'bench': ['unsanitized'],
  'count_tests': ['quick', 'unsanitized'],
  'mpi_env': [],
  'run': ['quick'],
  'soak': ['quick', 'threads', 'lto'],
  'usage': ['quick'],
}
  test(name, find_program(name + '.sh'),
    depends: weft_command,
    env: command_env,
    protocol: 'tap',
    suite: ['command'] + suites,
    timeout: 180,
  )
endforeach
