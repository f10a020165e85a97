# libfabric loads every file in FI_PROVIDER_PATH whose name ends in fi.so.
efa_mock = shared_module('efa-mock-fi', 'card.c', 'domain.c', 'endpoint.c', 'events.c', 'memory.c',
  'provider.c',
  dependencies: [ofi_library, threads],
  gnu_symbol_visibility: 'hidden',
)
efa_mock_folder = meson.current_build_dir()
