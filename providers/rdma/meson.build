# Compiled into each of the two modules.
rdma_sources = files('cache.c', 'cards.c', 'monitor.c')
