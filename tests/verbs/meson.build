if 'verbs' not in provider_modules
  subdir_done()
endif

verbs_include = [public_include, include_directories('../../providers/verbs')]
test('ways',
  executable('ways', 'ways.c', '../../providers/verbs/ways.c',
    include_directories: verbs_include,
    dependencies: [ibverbs, cmocka],
  ),
  env: test_env,
  protocol: 'tap',
  suite: 'verbs',
)

# These need RDMA devices, so soft-roce.sh runs them in a virtual machine.
verbs_programs = [
  executable('links', 'links.c', '../support/sides.c', provider_modules['verbs']['sources'],
    include_directories: [verbs_include, '../support'],
    dependencies: [ibverbs, cmocka],
  ),
  executable('ranks', 'ranks.c', '../conformance/region.c',
    include_directories: '../conformance',
    dependencies: harness_dep,
  ),
]
