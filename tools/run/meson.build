run_sources = files('descendants.c', 'run.c', 'supervisor.c')
