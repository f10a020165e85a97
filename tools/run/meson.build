run_sources = files('agent.c', 'conduit.c', 'descendants.c', 'ending.c', 'head.c', 'hosts.c',
  'printer.c', 'remote.c', 'run.c', 'supervisor.c', 'variables.c')
