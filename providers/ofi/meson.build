ofi_library = dependency('libfabric', version: '>= 1.17', required: get_option('ofi'))
if ofi_library.found()
  # libfabric is slow to load and leaves fork handlers behind, so once loaded it stays.
  provider_modules += {'ofi': {
    'sources': files('copy.c', 'endpoint.c', 'errors.c', 'link.c', 'ofi.c', 'post.c', 'progress.c',
      'routes.c', 'stream.c'),
    'dependencies': [base_headers, ofi_library, declare_dependency(link_args: '-Wl,-z,nodelete')],
  }}
endif
