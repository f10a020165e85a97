# Each provider adds itself to the sources of libweft, or else to the modules
# as NAME: {'sources': ..., 'dependencies': ...}, which become libweft-NAME.so beside libweft.
builtin_sources = files(
  'self/self.c',
  'tcp/check.c', 'tcp/connection.c', 'tcp/listener.c', 'tcp/stream.c', 'tcp/tcp.c',
  'tcp/zero_copy.c',
)
provider_modules = {}

foreach name : ['shm', 'relay', 'rdma', 'verbs', 'ofi']
  subdir(name)
endforeach

builtin_providers = static_library('providers', builtin_sources,
  include_directories: public_include,
  dependencies: [base_headers, threads, libsodium],
  gnu_symbol_visibility: 'hidden',
)
