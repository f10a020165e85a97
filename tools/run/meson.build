run_sources = files('agent.c', 'descendants.c', 'ending.c', 'head.c', 'host_range.c', 'hosts.c',
  'printer.c', 'remote.c', 'run.c', 'signals.c', 'ssh_channel.c', 'supervisor.c', 'variables.c')
