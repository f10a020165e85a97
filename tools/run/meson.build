run_sources = files('agent.c', 'descendants.c', 'ending.c', 'head.c', 'hosts.c', 'printer.c',
  'remote.c', 'run.c', 'ssh_channel.c', 'supervisor.c', 'variables.c')
