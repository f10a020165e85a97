if 'verbs' not in provider_modules
  subdir_done()
endif

verbs_include = [public_include, include_directories('../../providers/verbs')]
test('verbs-routes',
  executable('routes', 'routes.c', '../../providers/verbs/routes.c',
    include_directories: verbs_include,
    dependencies: [base_headers, ibverbs, cmocka],
  ),
  env: test_env,
  protocol: 'tap',
  suite: 'verbs',
)

by_hand = declare_dependency(
  link_whole: static_library('by_hand', '../support/sides.c', provider_modules['verbs']['sources'],
    include_directories: public_include,
    dependencies: [provider_modules['verbs']['dependencies'], cmocka],
  ),
  include_directories: [verbs_include, include_directories('../support')],
  dependencies: [provider_modules['verbs']['dependencies'], cmocka],
)

# The mock's functions take the place of libibverbs's.
test('verbs-mocked',
  executable('mocked', 'mocked.c', 'mock_device.c', 'mock_queues.c', dependencies: by_hand),
  env: test_env,
  protocol: 'tap',
  suite: 'verbs',
)

# These need RDMA devices, so soft-roce.sh runs them in a virtual machine.
verbs_programs = [
  executable('links', 'links.c', dependencies: by_hand),
  executable('registering', 'registering.c', dependencies: by_hand),
  executable('ranks', 'ranks.c', '../conformance/region.c',
    include_directories: '../conformance',
    dependencies: harness_dep,
  ),
]
if 'ofi' in provider_modules
  verbs_programs += executable('rxm', 'rxm.c', '../support/sides.c', provider_modules['ofi']['sources'],
    include_directories: [public_include, '../support'],
    dependencies: [base_headers, ofi_library, cmocka],
  )
endif

if get_option('b_sanitize') == 'none' and host_machine.cpu_family() == 'x86_64'
  test('soft-roce', find_program('soft-roce.sh'),
    args: meson.project_build_root(),
    depends: [verbs_programs, conformance, modules, weft_command],
    is_parallel: false,
    priority: -1,
    protocol: 'tap',
    suite: 'verbs',
    timeout: 600,
  )
endif
