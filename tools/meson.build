# Relative to the command, so that an installed tree works under any prefix and can be moved.
library_from_command = run_command(
  'realpath', '--canonicalize-missing', '--no-symlinks',
  '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / get_option('libdir'),
  check: true,
).stdout().strip()

libevent = dependency('libevent_core', include_type: 'system')

subdir('doctor')
subdir('mpi_env')
subdir('run')
gateway_sources = files('gateway/client.c', 'gateway/output.c', 'gateway/streams.c')
weft_command = executable('weft',
  'bench.c', 'info.c', 'keygen.c', 'main.c', 'options.c', 'parts.c',
  doctor_sources, mpi_env_sources, run_sources,
  'gateway/main.c', gateway_sources, relay_protocol, tls_sources,
  dependencies: [weft_dep, base_headers, bench_dep, libevent, libsodium, openssl, threads,
    cc.find_library('dl', required: false)],
  install: true,
  install_rpath: '$ORIGIN' / library_from_command,
)
