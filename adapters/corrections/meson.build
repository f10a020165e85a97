# Corrections to Open MPI, which both adapters compile.
open_mpi_corrections = files('idup.c', 'pairs.c', 'signs.c', 'symbols.c', 'windows.c')
