# The shared-memory provider: the conformance suite, and what is peculiar to it.
shm_include = include_directories('../../providers/shm', '../conformance')
shm_env = test_env + {'WEFT_PROVIDERS': 'shm'}

foreach name, sources : {'stress': segment_sources, 'wakeups': shm_sources}
  test('shm-' + name, executable(name, name + '.c', sources,
      include_directories: [shm_include, public_include],
      dependencies: [base_headers, cmocka, threads],
    ),
    env: test_env,
    protocol: 'tap',
    suite: ['shm', 'quick', 'threads'],
    timeout: 120,
  )
endforeach

test('shm-cases', executable('cases',
    'copies.c', 'copy_watch.c', 'defaults.c', 'direct.c', 'main.c', 'own_segment.c', 'segment.c',
    'shortcuts.c', 'stops.c',
    '../conformance/region.c',
    include_directories: shm_include,
    dependencies: [base_headers, harness_dep],
    export_dynamic: true,
  ),
  args: '--provider=shm',
  env: shm_env,
  protocol: 'tap',
  suite: ['shm', 'quick'],
  timeout: 300,
)

copy_watch = shared_module('copy_watch', 'copy_watch.c', override_options: ['b_sanitize=none'])
shm_suites = {'shm': ['quick', 'threads', 'lto'], 'shm-no-copies-sleeping': ['unsanitized']}
watched = {'LD_PRELOAD': copy_watch.full_path()}
foreach name, variables : {
  'shm': {},
  'shm-no-copies-sleeping': watched + {'TEST_COPIES': '0', 'WEFT_SPIN': '0', 'WEFT_BATCH': 'off'},
  'shm-copies-cut-short': watched + {'TEST_COPIES': '1'},
}
  test(name, conformance,
    args: ['--provider=shm', '--huge=no'],
    env: shm_env + variables,
    depends: copy_watch,
    protocol: 'tap',
    suite: ['shm'] + shm_suites.get(name, []),
    timeout: 300,
  )
endforeach

test('shm-hosts', find_program('hosts.sh'),
  env: {'BUILD': meson.project_build_root()},
  depends: [network_programs, weft_command],
  protocol: 'tap',
  suite: 'shm',
  timeout: 300,
)

executable('idle_peers', 'idle_peers.c', dependencies: weft_dep)

if get_option('b_sanitize') == 'none' and host_machine.cpu_family() == 'x86_64'
  test('shm-yama', find_program('yama.sh'),
    args: meson.project_build_root(),
    depends: [executable('yama_rank', 'yama_rank.c', dependencies: weft_dep), modules, weft_command],
    protocol: 'tap',
    suite: 'shm',
    timeout: 600,
  )
endif

messages = executable('messages', 'messages.c', dependencies: weft_dep)
if gcc_lto and host_machine.cpu_family() == 'x86_64' and get_option('optimization') == '2'
  test('shm-instructions', find_program('instructions.sh'),
    args: messages,
    env: shm_env,
    protocol: 'tap',
    suite: ['shm', 'lto'],
    timeout: 120,
  )
endif
