cuda_stand_in = shared_library('cuda', 'contexts.c', 'memory.c', 'streams.c',
  dependencies: [base_headers, threads],
  gnu_symbol_visibility: 'hidden',
  soversion: '1',
)
