# The providers that are part of libweft. They see include/ alone.
builtin_providers = static_library('providers',
  'self/self.c', 'tcp/connection.c', 'tcp/lend.c', 'tcp/listener.c', 'tcp/silence.c',
  'tcp/stream.c', 'tcp/tcp.c',
  include_directories: public_include,
  dependencies: threads,
  gnu_symbol_visibility: 'hidden',
)
