ibverbs = dependency('libibverbs', version: '>= 1.12', required: get_option('verbs'),
  include_type: 'system',
)
if ibverbs.found()
  provider_modules += {
    'verbs': {
      'sources': rdma_sources + files('copy.c', 'device.c', 'events.c', 'exposure.c', 'link.c',
        'memory.c', 'offer.c', 'pair.c', 'queues.c', 'rails.c', 'routes.c', 'transmit.c', 'verbs.c',
        'windows.c'),
      'dependencies': [base_headers, ibverbs, threads, cc.find_library('dl', required: false)],
    },
  }
endif
