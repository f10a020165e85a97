# Corrections to Open MPI, which both adapters compile.
open_mpi_corrections = files('allreduce.c', 'idup.c', 'pairs.c', 'partitions.c', 'requests.c',
  'signs.c', 'symbols.c', 'windows.c')
