# The libfabric provider, through the system's libfabric. tests/mpi has the MPI programs.
if not is_variable('libfabric_adapter')
  subdir_done()
endif

fabric_env = test_env + {'FI_PROVIDER_PATH': libfabric_adapter_directory, 'FI_PROVIDER': 'weft'}

# An endpoint for btl/ofi stays open until its process ends, so those tests have one to themselves.
foreach name, sources : {
  'libfabric_calls': ['addresses.c', 'admission.c', 'messages.c', 'objects.c', 'one_sided.c',
    'stopped_peer.c', 'waiting.c'],
  'libfabric_btl_ofi': ['btl_ofi.c'],
}
  test(name,
    executable(name, 'pair.c', sources,
      dependencies: [libfabric, cmocka, threads],
      export_dynamic: true),
    depends: libfabric_adapter,
    env: fabric_env,
    protocol: 'tap',
    suite: ['libfabric', 'threads'],
    timeout: 120,
  )
endforeach

# These programs cannot load a library that was built with a sanitizer.
if get_option('b_sanitize') == 'none'
  test('libfabric_tools', find_program('tools.sh'),
    depends: [libfabric_adapter, weft_command],
    env: fabric_env + {'COMMAND': weft_command.full_path()},
    protocol: 'tap',
    suite: 'libfabric',
    timeout: 120,
  )
endif
