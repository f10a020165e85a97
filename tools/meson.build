# Relative to the command, so that an installed tree works under any prefix and can be moved.
library_from_command = run_command(
  'realpath', '--canonicalize-missing', '--no-symlinks',
  '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / get_option('libdir'),
  check: true,
).stdout().strip()

weft_command = executable('weft',
  'bench.c', 'descendants.c', 'info.c', 'main.c', 'mpi_env.c', 'options.c', 'run.c',
  'supervisor.c',
  dependencies: [weft_dep, bench_dep, cc.find_library('dl', required: false)],
  install: true,
  install_rpath: '$ORIGIN' / library_from_command,
)

hello_example = executable('hello', '../docs/examples/hello.c', dependencies: weft_dep)
