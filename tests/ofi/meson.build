# The libfabric provider: over a strict mock of EFA, and over libfabric's own providers.
if not provider_modules.has_key('ofi')
  subdir_done()
endif
subdir('mock')

ofi_env = test_env + {'BUILD': meson.project_build_root()}
mock_env = ofi_env + {'FI_PROVIDER_PATH': efa_mock_folder, 'FI_PROVIDER': 'efa'}

ofi_by_hand = ['../support/sides.c', provider_modules['ofi']['sources']]
foreach name, sources : {
  'addresses': ['addresses.c', ofi_by_hand], 'copies': ['copies.c', ofi_by_hand],
  'links': ['links.c', ofi_by_hand], 'rules': ['rules.c'],
}
  test('ofi-' + name,
    executable(name, sources,
      include_directories: [public_include, '../support'],
      dependencies: [base_headers, ofi_library, cmocka, threads,
        cc.find_library('dl', required: false)],
    ),
    env: mock_env,
    depends: efa_mock,
    protocol: 'tap',
    suite: 'ofi',
    timeout: 120,
  )
endforeach

ofi_ranks = executable('ranks', 'ranks.c', '../conformance/region.c',
  include_directories: '../conformance',
  dependencies: harness_dep,
)

test('ofi-fabrics', find_program('fabrics.sh'),
  env: ofi_env,
  depends: [conformance, efa_mock, modules, ofi_ranks, weft_command],
  priority: 1,
  protocol: 'tap',
  suite: 'ofi',
  timeout: 400,
)
