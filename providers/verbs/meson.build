ibverbs = dependency('libibverbs', version: '>= 1.12', required: get_option('verbs'),
  include_type: 'system',
)
if ibverbs.found()
  provider_modules += {
    'verbs': {
      'sources': files('device.c', 'events.c', 'link.c', 'memory.c', 'offer.c', 'queues.c',
        'routes.c', 'transmit.c', 'verbs.c'),
      'dependencies': [base_headers, ibverbs],
    },
  }
endif
