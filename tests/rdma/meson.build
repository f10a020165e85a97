foreach name : ['cache', 'cards']
  test('rdma-' + name,
    executable(name, name + '.c', rdma_sources,
      include_directories: [public_include, include_directories('../../providers/rdma')],
      dependencies: [base_headers, threads, cmocka, cc.find_library('dl', required: false)],
    ),
    env: test_env,
    protocol: 'tap',
    suite: ['rdma', 'quick'],
  )
endforeach
