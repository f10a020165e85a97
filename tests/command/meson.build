# The `weft` command, used as a person would use it.

command_env = test_env + {
  'COMMAND': weft_command.full_path(),
  'SANITIZERS': get_option('b_sanitize'),
  'SOURCE': meson.project_source_root(),
  'VERSION': meson.project_version(),
}

foreach name : ['bench', 'count_tests', 'mpi_env', 'run', 'soak', 'usage']
  test(name, find_program(name + '.sh'),
    depends: weft_command,
    env: command_env,
    protocol: 'tap',
    suite: name == 'soak' ? ['command', 'threads'] : ['command'],
    timeout: 180,
  )
endforeach
