ofi_library = dependency('libfabric', version: '>= 1.17', required: get_option('ofi'))
if ofi_library.found()
  # libfabric is slow to load and leaves fork handlers behind, so once loaded it stays.
  provider_modules += {'ofi': {
    'sources': files('addresses.c', 'copy.c', 'endpoint.c', 'environment.c', 'errors.c', 'link.c',
      'memory.c', 'ofi.c', 'post.c', 'progress.c', 'routes.c', 'stream.c', 'table.c') + rdma_sources,
    'dependencies': [base_headers, ofi_library, threads, cc.find_library('dl', required: false),
      declare_dependency(link_args: '-Wl,-z,nodelete')],
  }}
endif
