mpi_env_sources = files('hydra.c', 'main.c', 'open_mpi.c', 'variables.c')
