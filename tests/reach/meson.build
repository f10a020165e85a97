# Peers that cannot simply be connected to: advertised addresses, connecting back and the gateway.
caller = executable('caller', 'caller.c', link_with: network_rank, dependencies: weft_dep)

foreach name : ['advertise', 'connect_back', 'relay', 'renumbering', 'tunnels']
  test(name, find_program(name + '.sh'),
    env: {'BUILD': meson.project_build_root()},
    depends: [caller, network_programs, weft_command],
    protocol: 'tap',
    suite: 'reach',
    timeout: 300,
  )
endforeach

tls_client = shared_module('tls_client', 'tls_client.c', tls_sources,
  dependencies: [base_headers, libsodium, openssl],
  override_options: ['b_sanitize=none'],
)
test('gateway', find_program('gateway.py'),
  args: [weft_command, tls_client],
  protocol: 'tap',
  suite: 'reach',
  timeout: 120,
)

test('gateway-command', find_program('command.sh'),
  env: {'COMMAND': weft_command.full_path()},
  depends: weft_command,
  protocol: 'tap',
  suite: 'reach',
)

# A peer that dies before it has had a relayed link is lost only after a timeout.
test('relay-conformance', find_program('with_gateway.sh'),
  args: [conformance, '--huge=no', '--provider=relay'],
  env: test_env + {'COMMAND': weft_command.full_path(), 'WEFT_PEER_TIMEOUT': '3s'},
  depends: weft_command,
  priority: 1,
  protocol: 'tap',
  suite: ['reach', 'unsanitized'],
  timeout: 300,
)

if is_variable('mpi_targets')
  test('ompi_reach', find_program('mpi.sh'),
    env: {'BUILD': meson.project_build_root()},
    depends: [mpi_targets, executable('crowded_start', 'crowded_start.c', dependencies: mpi)],
    protocol: 'tap',
    suite: 'ompi',
    timeout: 300,
  )
endif

# For ./measure.
executable('join_time', 'join_time.c', link_with: network_rank, dependencies: weft_dep)
shared_module('linger', 'linger.c',
  include_directories: public_include,
  dependencies: cc.find_library('dl', required: false),
)
