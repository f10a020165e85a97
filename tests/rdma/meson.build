foreach name : ['cache', 'cards']
  test('rdma-' + name,
    executable(name, name + '.c', rdma_sources,
      include_directories: [public_include, include_directories('../../providers/rdma')],
      dependencies: [base_headers, threads, cmocka],
    ),
    env: test_env,
    protocol: 'tap',
    suite: ['rdma', 'quick'],
  )
endforeach
