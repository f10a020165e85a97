gpu_sources = files('copies.c', 'ipc.c', 'locate.c', 'mappings.c', 'staging.c')

# It needs nothing of CUDA to build, and loads the driver itself.
provider_modules += {'cuda': {
  'sources': files('cuda.c'),
  'dependencies': [threads, cc.find_library('dl', required: false)],
}}
