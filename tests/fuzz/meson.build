# Each target replays its corpus as a test. `./dev fuzz` runs them under libFuzzer.
fuzzing = get_option('fuzzing')
fuzzers = {
  'address': {}, 'frames': {}, 'handshake': {}, 'records': {}, 'settings': {},
  'relay': {
    'sources': [relay_sources, gateway_sources, tls_sources],
    'dependencies': [base_headers, libevent, libsodium, openssl],
  },
}
if 'verbs' in provider_modules
  fuzzers += {'offers': {
    'sources': files('verbs_mock.c', '../../providers/verbs/offer.c', '../../providers/verbs/routes.c'),
    'dependencies': [core_dep, ibverbs],
  }}
endif
if 'ofi' in provider_modules
  fuzzers += {'ofi': {
    'sources': ofi_by_hand,
    'dependencies': [base_headers, ofi_library, cmocka,
      declare_dependency(compile_args: '-DMOCK_FOLDER="@0@"'.format(efa_mock_folder))],
    'modules': efa_mock,
  }}
endif

foreach name, fuzzer : fuzzers
  target = executable('fuzz-' + name, name + '.c', fuzzer.get('sources', []),
    fuzzing ? [] : 'replay.c',
    include_directories: [public_include, '../support'],
    dependencies: fuzzer.get('dependencies', core_dep),
    link_args: fuzzing ? ['-fsanitize=fuzzer'] : [],
    link_depends: fuzzer.get('modules', []),
  )
  if not fuzzing
    test(name, target,
      args: meson.current_source_dir() / 'corpus' / name / '*',
      protocol: 'tap',
      suite: ['fuzz', 'quick'],
    )
  endif
endforeach
