# One suite for every provider. A new provider adds a line to `variants`.
conformance = executable('conformance',
  'active.c', 'buffers.c', 'channels.c', 'death.c', 'delivery.c', 'exit.c', 'faults.c', 'huge.c',
  'main.c', 'matching.c', 'memory.c', 'messages.c', 'order.c', 'peers.c', 'progress.c',
  'protection.c', 'region.c', 'threads.c',
  dependencies: harness_dep,
)
preload = shared_module('preload', 'preload.c',
  dependencies: cc.find_library('dl', required: false),
  override_options: ['b_sanitize=none'],
)

faulty = {'LD_PRELOAD': preload.full_path()}
plain = {'WEFT_ENCRYPTION': 'off'}
variants = {
  'tcp': [[], {}],
  'tcp-plain': [[], plain],
  'tcp-sleeping': [[], {'WEFT_SPIN': '0', 'WEFT_BATCH': 'off', 'WEFT_TCP_LEND': 'off'}],
  'tcp-short-counts': [['--faults'], faulty + {'TEST_FAULTS': 'short'}],
  'tcp-plain-short-counts': [['--faults'], faulty + plain + {'TEST_FAULTS': 'short'}],
  'tcp-no-vmsplice': [['--faults', '*faults*', '*size*'],
    faulty + plain + {'TEST_FAULTS': 'no-vmsplice'}],
  'tcp-no-splice': [['--faults', '*faults*', '*size*'],
    faulty + plain + {'TEST_FAULTS': 'no-splice'}],
}
suites = {
  'tcp': ['quick', 'threads', 'lto'],
  'tcp-plain': ['unsanitized'],
  'tcp-sleeping': ['unsanitized'],
  'module': ['unsanitized'],
}
foreach name, variant : variants
  test(name, conformance,
    args: ['--huge=no'] + variant[0],
    env: test_env + variant[1],
    depends: preload,
    protocol: 'tap',
    suite: ['conformance'] + suites.get(name, []),
    timeout: 300,
  )
endforeach

# For the warnings, the linter and tests/gpu. The tests here build it outside the tree.
packets = shared_module('packets', '../../docs/examples/provider/packets.c',
  include_directories: public_include,
)
foreach name, command : {
  'module': [conformance, '--huge=no', '--provider=packets'],
  'module-settings': files('module.sh'),
}
  test(name, find_program('with_example.sh'),
    args: command,
    env: test_env + {
      'BUILD': meson.project_build_root(),
      'SANITIZERS': get_option('b_sanitize'),
      'WEFT_MODULE_PACKETS_SIZE': '8009', # an odd one cuts frames everywhere
    },
    protocol: 'tap',
    suite: ['conformance'] + suites.get(name, []),
    timeout: 300,
  )
endforeach

test('survival', executable('survival', 'survival.c', dependencies: harness_dep),
  env: test_env,
  protocol: 'tap',
  suite: ['conformance', 'quick'],
  timeout: 300,
)

# The core itself, so that the linker can put itself between weft and the C library.
wrapped = ['accept4', 'bind', 'calloc', 'connect', 'epoll_create1', 'epoll_ctl', 'epoll_wait',
  'eventfd', 'getsockname', 'getsockopt', 'listen', 'malloc', 'pipe2', 'pthread_create', 'recv',
  'recvmsg', 'send', 'sendmsg', 'setsockopt', 'socket', 'splice', 'strdup', 'strndup',
  'timerfd_create', 'vasprintf', 'vmsplice']
in_turn = executable('in_turn', 'in_turn.c', 'in_turn_calls.c',
  dependencies: core_dep,
  link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped),
)
test('in-turn', in_turn,
  env: test_env,
  protocol: 'tap',
  suite: ['conformance', 'quick'],
  timeout: 300,
)

# A sanitizer's shadow memory leaves no room for these.
if get_option('b_sanitize') == 'none'
  test('tcp-huge', conformance,
    args: '--huge=only',
    env: test_env,
    is_parallel: false,
    priority: -1,
    protocol: 'tap',
    suite: 'conformance',
    timeout: 300,
  )
endif
